//! From the provider's reply to the client's reply.
//!
//! The [`decoder`] turns upstream bytes into the parts of a round. For a stream it feeds each
//! frame to the [`gate`], which forwards text and buffers calls. The [`encoder`] writes what the
//! client receives, and accepts a call only as a `Granted<Call>`.

mod decoder;
mod encoder;
mod gate;
mod stream_reader;

pub(super) use decoder::{DecodeEvent, DecodeOptions, ReplyDecoder, RoundOutput, UnparsedBytes};
pub(crate) use encoder::{ClientOutput, ReplyHead};
pub(super) use encoder::{HeadTiming, ReplyEncoder};
pub(super) use gate::{
    Boundary, CallEncoding, Enforcement, HostedSearchVisibility, RoundPart, StreamGate,
};
