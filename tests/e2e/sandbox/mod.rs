//! What the kernel holds a run to. Under root, each case runs as an ordinary user too.

mod case;
mod files;
mod guards;
mod machines;
mod processes;
mod programs;
mod terminal;
