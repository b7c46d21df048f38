//! A compiler command as the build gave it, and what hipwheel changes in it.

pub(crate) mod amend;
pub mod call;
pub(crate) mod cuid;
pub(crate) mod depfile;
pub mod line;
pub mod response;
pub(crate) mod separate;
