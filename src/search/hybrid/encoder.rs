//! Runs the embedding model, which maps a text to a unit vector.

use std::path::Path;
use std::sync::Arc;

use rten::{Model, ModelOptions, RunOptions, ThreadPool, Value};
use tokenizers::{EncodeOptions, Tokenizer, TruncationParams};

use super::error::{BoxError, ModelError};
use crate::search::words::truncate_text;

pub(super) const TOKENIZER_FILE: &str = "tokenizer.json";
pub(super) const WEIGHTS_FILE: &str = "onnx/model.onnx";
pub(super) const MAX_TEXT_BYTES: usize = 2048;
/// The sequence length that the small sentence models were trained with.
const MAX_TOKENS: usize = 128;

pub(super) struct Encoder {
    tokenizer: Tokenizer,
    model: Model,
}

impl Encoder {
    pub(super) fn load(directory: &Path) -> Result<Self, ModelError> {
        let unusable_error = |file: &str, cause: BoxError| ModelError::Unusable {
            path: directory.join(file),
            cause,
        };
        let tokenizer = tokenizers::from_file(directory.join(TOKENIZER_FILE))
            .map_err(|cause| unusable_error(TOKENIZER_FILE, cause))?;
        let model = ModelOptions::with_all_ops()
            .prepack_weights(true)
            .load_file(directory.join(WEIGHTS_FILE))
            .map_err(|cause| unusable_error(WEIGHTS_FILE, cause.into()))?;
        let encoder = Self { tokenizer, model };
        // Detect an incompatible model now, rather than at the first search.
        encoder.encode_text("tool", None).map_err(|cause| unusable_error(WEIGHTS_FILE, cause))?;
        Ok(encoder)
    }

    /// Returns the embedding of `text`. It runs on `pool`, or on all cores if `pool` is `None`.
    pub(super) fn encode_text(
        &self,
        text: &str,
        pool: Option<&Arc<ThreadPool>>,
    ) -> Result<Vec<f32>, BoxError> {
        let truncation = TruncationParams::new(MAX_TOKENS);
        let options = EncodeOptions::default().without_padding().with_truncation(truncation);
        let encoded =
            self.tokenizer.encode(truncate_text(text, MAX_TEXT_BYTES), &options).wait()?;
        let token_ids = encoded.first().ok_or("the tokenizer returned no encoding")?.ids();
        let mut inputs = Vec::new();
        // With one unpadded text, no token is masked and all belong to segment 0.
        for (name, values) in [
            ("input_ids", token_ids.iter().map(|id| id.cast_signed()).collect()),
            ("attention_mask", vec![1; token_ids.len()]),
            ("token_type_ids", vec![0; token_ids.len()]),
        ] {
            if let Some(node) = self.model.find_node(name) {
                inputs.push((node, Value::from_shape([1, values.len()], values)?.into()));
            }
        }
        let output = *self.model.output_ids().first().ok_or("the model has no output")?;
        let options = RunOptions::default().with_thread_pool(pool.cloned());
        let [states] = self.model.run_n(inputs, [output], Some(options))?;
        let ([_, _, width], states) = states.into_shape_vec::<f32, 3>()?;

        // Mean pooling. Normalization makes division by the token count unnecessary.
        let mut sum: Vec<f32> =
            (0..width).map(|column| states.iter().skip(column).step_by(width).sum()).collect();
        let norm = sum.iter().map(|x| x * x).sum::<f32>().sqrt().max(f32::EPSILON);
        for component in &mut sum {
            *component /= norm;
        }
        Ok(sum)
    }
}
