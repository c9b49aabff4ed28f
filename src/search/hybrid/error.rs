//! Errors from loading an embedding model.

use std::error::Error;
use std::io;
use std::path::PathBuf;

/// The value of [`Hybrid::DEFAULT_MODEL`](super::Hybrid::DEFAULT_MODEL), which messages suggest.
pub(super) const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// The error of [`Hybrid::load`](super::Hybrid::load).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// The argument is neither a directory nor a hub name.
    #[error("model {0:?} is neither a directory nor a hub name such as {DEFAULT_MODEL}")]
    NotFound(PathBuf),
    /// A file could not be downloaded, verified or saved.
    #[error(
        "cannot download {file} of model {model}: {cause}; specify a directory, or a model that has an ONNX export, such as {DEFAULT_MODEL}"
    )]
    Download {
        /// The hub name.
        model: String,
        /// The file's path within the model.
        file: &'static str,
        /// The underlying error.
        cause: BoxError,
    },
    /// A file is missing, corrupt, or not part of a sentence embedding model.
    #[error(
        "cannot use {path:?}: {cause}; the directory must contain a sentence embedding model's tokenizer.json and onnx/model.onnx"
    )]
    Unusable {
        /// The file's path.
        path: PathBuf,
        /// The underlying error.
        cause: BoxError,
    },
    /// The background thread could not be started.
    #[error("cannot start the embedding thread: {0}")]
    Thread(io::Error),
}
