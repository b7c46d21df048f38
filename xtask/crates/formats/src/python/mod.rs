//! What Python's packaging standards say: wheel names, tags, the manylinux policy and pyproject.toml.

pub mod archive;
pub mod lookups;
pub mod metadata;
pub mod platform;
pub mod pyproject;
pub mod runpath;
pub mod setup_py;
pub mod tags;
mod version;
mod wheel_name;

pub use platform::PlatformTag;
pub use version::{PythonVersion, TorchVersion};
pub use wheel_name::WheelName;
