//! The libraries that a wheel has to carry because users' machines lack them: which they are, where they come
//! from, and how a file is edited to use them. `wheel::Contents::repair` puts them into a wheel.

mod appended;
mod dependency;
mod edit;
mod elf;
mod exempt;
mod find;
mod origin;
mod plugins;
mod rocm;
mod runpaths;

pub(crate) use dependency::hashed_name;
pub use dependency::{Dependency, Need, Origin};
pub use edit::{Edit, Editor};
pub use elf::ElfImage;
pub use exempt::Exempt;
pub use find::{Finder, Skip};
pub(crate) use rocm::rocm_folders;
pub(crate) use runpaths::{LibraryLocation, Sibling, Siblings, clean_runpaths};

/// This is the name of `{prefix}` in the build tree.
pub(crate) const PREFIX: &str = "hipwheel-prefix";
