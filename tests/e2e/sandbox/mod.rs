//! What the kernel holds a run to.
