//! Reads matrix.yaml and turns it into builds and wheels.

pub mod matrix;
pub mod plan;
