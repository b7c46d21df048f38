//! GitHub Actions: the generated workflow, and what a command reports while it runs there.
//! docs/github-actions.md describes both; `support::actions` speaks the runner's protocol.

pub mod annotate;
pub mod summary;
pub mod tag;
pub mod workflow;
