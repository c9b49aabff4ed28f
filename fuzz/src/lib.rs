//! The checks of the fuzz targets. The crate's tests run the same checks on seeded input.

#[path = "../../tests/reference/mod.rs"]
pub mod reference;
#[path = "../../tests/support/mod.rs"]
pub mod support;
