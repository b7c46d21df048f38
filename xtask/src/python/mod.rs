//! What Python's packaging standards say: wheel names, tags, the manylinux policy and pyproject.toml.

pub mod platform;
pub mod pyproject;
mod wheel_name;

pub use platform::PlatformTag;
pub use wheel_name::WheelName;
