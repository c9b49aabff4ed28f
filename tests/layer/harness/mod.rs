//! The test harness. [`Fixture`] puts the layer in front of the provider simulator, and
//! [`send_with_replies`] puts it in front of a mock upstream that returns given bytes.

mod assertions;
mod fixture;
mod logs;
mod matrix;
mod mock_upstream;
mod observer;
mod store;
mod wire;

pub use assertions::*;
pub use fixture::*;
pub use logs::*;
pub use matrix::*;
pub use mock_upstream::*;
pub use observer::*;
pub use store::*;
pub use wire::*;
