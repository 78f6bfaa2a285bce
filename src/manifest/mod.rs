//! A skill's manifest and package, parsed into types once.
