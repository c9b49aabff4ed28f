//! Range-checked integers.

use serde::{Deserialize, Serialize};

/// An integer from 1 to `MAX`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "i64")]
pub struct Bounded<const MAX: u16>(u16);

/// Maximum number of tools that one query loads.
pub type SearchLimit = Bounded<500>;

impl<const MAX: u16> Bounded<MAX> {
    /// Returns the value.
    pub fn get(self) -> usize {
        self.0.into()
    }

    /// Checks the range of `VALUE` at compile time.
    pub(super) const fn from_constant<const VALUE: u16>() -> Self {
        const { assert!(1 <= VALUE && VALUE <= MAX) };
        Self(VALUE)
    }
}

impl<const MAX: u16> TryFrom<i64> for Bounded<MAX> {
    type Error = OutOfRange;

    fn try_from(value: i64) -> Result<Self, OutOfRange> {
        match u16::try_from(value) {
            Ok(value) if (1..=MAX).contains(&value) => Ok(Self(value)),
            _ => Err(OutOfRange { value, max: MAX }),
        }
    }
}

impl<const MAX: u16> From<Bounded<MAX>> for i64 {
    fn from(bounded: Bounded<MAX>) -> Self {
        bounded.0.into()
    }
}

/// The error for a value outside the range of a [`Bounded`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{value} is out of range; give a whole number from 1 to {max}")]
pub struct OutOfRange {
    value: i64,
    max: u16,
}
