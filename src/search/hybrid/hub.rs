//! Resolves a model argument to a directory, and downloads the model on first use.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::encoder::{TOKENIZER_FILE, WEIGHTS_FILE};
use super::error::{BoxError, DEFAULT_MODEL, ModelError};

/// The commit of [`DEFAULT_MODEL`] that the checksums in [`MODEL_FILES`] belong to.
const DEFAULT_REVISION: &str = "751bff37182d3f1213fa05d7196b954e230abad9";

const MODEL_FILES: [ModelFile; 2] = [
    ModelFile {
        path: WEIGHTS_FILE,
        default_blake3: "60ffc732bc462dde10090e5c5aed6495c90b423d9a5a8713cb1b4b45cc7a4977",
    },
    ModelFile {
        path: TOKENIZER_FILE,
        default_blake3: "43e7f76ab347da19c09233073ccddd0e4d07eb8070ced05f89569bc43a1bad9e",
    },
];

struct ModelFile {
    /// The path within the model's repository.
    path: &'static str,
    /// The BLAKE3 hash of this file in [`DEFAULT_MODEL`].
    default_blake3: &'static str,
}

/// Returns the directory of `model`, which is a directory, `owner/name` or `owner/name@revision`.
pub(super) fn resolve_model_directory(model: &Path) -> Result<PathBuf, ModelError> {
    if model.is_dir() {
        return Ok(model.to_owned());
    }
    let Some(hub_model) = model.to_str().and_then(HubModel::parse) else {
        return Err(ModelError::NotFound(model.into()));
    };
    let download_error =
        |file, cause| ModelError::Download { model: hub_model.name.to_owned(), file, cause };
    let Some(cache_directory) = dirs::cache_dir() else {
        return Err(download_error(WEIGHTS_FILE, "the user has no cache directory".into()));
    };
    let directory = cache_directory.join("toolgate/models").join(model);
    for file in &MODEL_FILES {
        hub_model
            .ensure_downloaded(file, &directory.join(file.path))
            .map_err(|cause| download_error(file.path, cause))?;
    }
    Ok(directory)
}

/// One revision of a Hugging Face repository.
struct HubModel<'a> {
    name: &'a str,
    revision: &'a str,
}

impl<'a> HubModel<'a> {
    /// Accepts only the characters that the hub allows, since `text` is used in a URL and a path.
    fn parse(text: &'a str) -> Option<Self> {
        let default_revision = if text == DEFAULT_MODEL { DEFAULT_REVISION } else { "main" };
        let (name, revision) = text.split_once('@').unwrap_or((text, default_revision));
        let (owner, repository) = name.split_once('/')?;
        let is_valid = |segment: &str| {
            segment.starts_with(|c: char| c.is_ascii_alphanumeric())
                && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        [owner, repository, revision].into_iter().all(is_valid).then_some(Self { name, revision })
    }

    /// Downloads `file` unless `destination` exists and passes [`Self::verify_checksum`].
    fn ensure_downloaded(&self, file: &ModelFile, destination: &Path) -> Result<(), BoxError> {
        if fs::File::open(destination).is_ok_and(|copy| self.verify_checksum(file, copy).is_ok()) {
            return Ok(());
        }
        let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        let endpoint = endpoint.trim_end_matches('/');
        let url = format!("{endpoint}/{}/resolve/{}/{}", self.name, self.revision, file.path);
        tracing::info!(model = self.name, file = file.path, "downloading");
        let response = build_agent().get(url).call()?;

        // The rename comes last, so `destination` never holds an incomplete or unverified file.
        let directory = destination.parent().unwrap_or(destination);
        fs::create_dir_all(directory)?;
        let mut temporary_file = NamedTempFile::new_in(directory)?;
        std::io::copy(&mut response.into_body().into_reader(), &mut temporary_file)?;
        self.verify_checksum(file, temporary_file.reopen()?)?;
        temporary_file.persist(destination)?;
        Ok(())
    }

    /// Checks `content` if this is the default model. No checksum is known for other models.
    fn verify_checksum(&self, file: &ModelFile, content: impl Read) -> Result<(), BoxError> {
        if self.name != DEFAULT_MODEL || self.revision != DEFAULT_REVISION {
            return Ok(());
        }
        let actual = blake3::Hasher::new().update_reader(content)?.finalize().to_hex();
        let expected = file.default_blake3;
        if actual.as_str() != expected {
            return Err(format!("its BLAKE3 checksum is {actual}, expected {expected}").into());
        }
        Ok(())
    }
}

fn build_agent() -> Agent {
    #[expect(deprecated, reason = "ring is the provider that the gateway already links")]
    let tls_config = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    Agent::config_builder()
        .tls_config(tls_config)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_global(Some(Duration::from_secs(30 * 60)))
        .build()
        .new_agent()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_model_is_pinned_to_a_revision_and_checksums() {
        let model = HubModel::parse(DEFAULT_MODEL).unwrap();
        assert_eq!(model.revision, DEFAULT_REVISION);
        for file in &MODEL_FILES {
            let error = model.verify_checksum(file, &b"other content"[..]).unwrap_err();
            assert!(error.to_string().contains(file.default_blake3), "{error}");
        }
    }
}
