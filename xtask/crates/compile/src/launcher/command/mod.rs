//! A compiler command as the build gave it, and what hipwheel changes in it.

pub mod amend;
pub mod call;
pub mod cuid;
pub mod depfile;
pub mod line;
pub mod response;
pub mod separate;
