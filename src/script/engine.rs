//! Runs one script in a QuickJS engine, and replays its recorded results.

use std::rc::Rc;
use std::sync::Arc;

use rquickjs::context::{EvalOptions, intrinsic};
use rquickjs::promise::PromiseState;
use rquickjs::{Context, Ctx, Function, Object, Persistent, Promise, Runtime, Value};

use super::bindings::Bindings;
use super::error::ScriptError;
use super::interface::{Call, Finished, Host, Limits};
use super::outcome::OutputBuffer;
use super::rejections::RejectionTracker;
use super::replay::{BatchAction, Replay};
use super::text::truncate_with_ellipsis;

/// Omits `performance`, `WeakRef`, and typed arrays with their `Atomics`.
type Intrinsics = (
    intrinsic::Date,
    intrinsic::Eval,
    intrinsic::RegExp,
    intrinsic::Json,
    intrinsic::Proxy,
    intrinsic::MapSet,
    intrinsic::Promise,
);

/// The prelude is wrapped in a function, so that it defines no global of its own.
const PRELUDE: &str = concat!("(() => {", include_str!("prelude.js"), "return installGlobals })()");
/// The file name of the model's code in stack traces.
const SCRIPT_FILE_NAME: &str = "<script>";
/// The length at which an exception's message is truncated.
const MAX_MESSAGE_BYTES: usize = 2000;
/// A JavaScript number represents every integer with this many digits exactly.
const MAX_SAFE_INTEGER_DIGITS: usize = 15;

/// The inputs of one run.
pub(super) struct Script {
    pub(super) code: String,
    pub(super) host: Arc<dyn Host>,
    pub(super) batches: Vec<Vec<Finished>>,
    pub(super) limits: Limits,
    pub(super) output: OutputBuffer,
}

impl Script {
    /// Returns the next batch of calls, which is empty if the script has finished.
    pub(super) fn run(self) -> Result<Vec<Call>, ScriptError> {
        let Self { code, host, batches, limits, output } = self;
        // A Markdown fence parses as template literals, and would fail with a misleading error.
        if code.trim_start().starts_with("```") {
            return Err(ScriptError::MarkdownFence);
        }
        let bindings = Bindings::new(Replay::new(batches, limits.calls), host, output, limits);
        let runtime = Runtime::new()?;
        let context = Context::custom::<Intrinsics>(&runtime)?;
        let prelude = context.with(|ctx| {
            let install_globals: Function = ctx.eval(PRELUDE)?;
            let exports: Object = install_globals.call((bindings.to_object(&ctx)?,))?;
            rquickjs::Result::Ok(Persistent::save(&ctx, exports))
        })?;

        // Set the limits after initialization, parts of which ignore a failed allocation.
        // A memory limit of zero would mean unlimited.
        runtime.set_memory_limit(limits.memory_bytes.max(1));
        runtime.set_max_stack_size(limits.get_engine_stack_bytes());
        let handler_bindings = Rc::clone(&bindings);
        runtime.set_interrupt_handler(Some(Box::new(move || {
            handler_bindings.get_fatal_error().is_some()
        })));
        let rejections = RejectionTracker::install(&runtime);

        let result = context.with(|ctx| {
            let prelude = prelude.restore(&ctx)?;
            Engine {
                ctx,
                prelude,
                code: &code,
                limits,
                bindings: &bindings,
                rejections: &rejections,
            }
            .run()
        });
        bindings.get_fatal_error().cloned().map_or(result, Err)
    }
}

struct Engine<'a, 'js> {
    ctx: Ctx<'js>,
    /// The functions that `prelude.js` exports.
    prelude: Object<'js>,
    code: &'a str,
    limits: Limits,
    bindings: &'a Bindings,
    rejections: &'a RejectionTracker,
}

impl<'js> Engine<'_, 'js> {
    fn run(&self) -> Result<Vec<Call>, ScriptError> {
        let script = self.convert_error(self.start_script())?;
        let calls = loop {
            if let Err(error) = self.ctx.drain_jobs() {
                let exception = error.into_value(&self.ctx);
                return Err(exception.map_or(ScriptError::UnsettledPromise, |exception| {
                    self.convert_exception(exception)
                }));
            }
            let action = self.bindings.replay.borrow_mut().end_batch()?;
            match action {
                BatchAction::Deliver(batch) => self.convert_error(self.deliver_batch(batch))?,
                BatchAction::Issue(calls) => break calls,
            }
        };
        // A script that has failed causes no more effects: its pending calls are not issued.
        self.convert_error(script.result::<Value>().transpose())?;
        if !calls.is_empty() {
            return Ok(calls);
        }
        // No job or call is pending, so no handler can be attached to a rejection any more.
        if let Some(reason) = self.rejections.get_first_reason() {
            return Err(self.convert_exception(reason.restore(&self.ctx)?));
        }
        if script.state() == PromiseState::Pending {
            return Err(ScriptError::UnsettledPromise);
        }
        Ok(calls)
    }

    fn start_script(&self) -> rquickjs::Result<Promise<'js>> {
        let mut options = EvalOptions::default();
        options.strict = false;
        options.filename = Some(SCRIPT_FILE_NAME.into());
        // The code starts on the wrapper's line, which preserves its line numbers.
        let source = format!("(async () => {{{}\n}})", self.code);
        let script: Value = self.ctx.eval_with_options(source, options)?;
        self.prelude.get::<_, Function>("runScript")?.call((script,))
    }

    fn deliver_batch(&self, batch: Vec<Finished>) -> rquickjs::Result<()> {
        let deliver_result: Function = self.prelude.get("deliverResult")?;
        for finished in batch {
            let mut digit_runs = finished.output.as_bytes().split(|byte| !byte.is_ascii_digit());
            // Lossless parsing is slow, so the prelude uses it only if an integer could be rounded.
            let has_long_number = digit_runs.any(|digits| digits.len() > MAX_SAFE_INTEGER_DIGITS);
            // Without a prototype, no setter or `then` that the script defined applies to it.
            let result = Object::new_proto(self.ctx.clone(), None)?;
            result.set("output", finished.output)?;
            result.set("isError", finished.is_error)?;
            result.set("hasLongNumber", has_long_number)?;
            deliver_result.call::<_, ()>((result,))?;
        }
        Ok(())
    }

    fn convert_error<T>(&self, result: rquickjs::Result<T>) -> Result<T, ScriptError> {
        result.map_err(|error| match error {
            rquickjs::Error::Exception => self.convert_exception(self.ctx.catch()),
            rquickjs::Error::Allocation => ScriptError::MemoryLimit(self.limits.memory_bytes),
            other => other.into(),
        })
    }

    fn convert_exception(&self, exception: Value<'js>) -> ScriptError {
        let out_of_memory = ScriptError::MemoryLimit(self.limits.memory_bytes);
        // The engine throws null when it has no memory left for an error.
        if exception.is_null() {
            return out_of_memory;
        }
        let Ok(message) = self.format_value(exception.clone()) else {
            // Formatting can itself throw, since it allocates and runs the value's getters.
            let nested_exception = self.ctx.catch();
            let is_out_of_memory =
                nested_exception.is_null() || nested_exception.is_uncatchable_error();
            return if is_out_of_memory {
                out_of_memory
            } else {
                ScriptError::Exception("it threw a value that cannot be printed.".into())
            };
        };
        if message.starts_with("InternalError: out of memory") {
            return out_of_memory;
        }
        let message = truncate_with_ellipsis(&message, MAX_MESSAGE_BYTES);
        ScriptError::Exception(match self.find_error_line(&exception) {
            Some(line) => format!("line {line}: {message}"),
            None => message,
        })
    }

    fn format_value(&self, value: Value<'js>) -> rquickjs::Result<String> {
        let text: rquickjs::String =
            self.prelude.get::<_, Function>("formatValue")?.call((value,))?;
        text.to_string_lossy()
    }

    /// Returns the innermost line of the model's code in an error's stack.
    fn find_error_line(&self, exception: &Value<'js>) -> Option<usize> {
        let stack: String = exception.as_object()?.get("stack").ok()?;
        let (_, position) = stack.split_once(SCRIPT_FILE_NAME)?;
        let line: usize = position.split([':', ')', '\n']).nth(1)?.parse().ok()?;
        // An unclosed bracket is reported on the wrapper's last line.
        Some(line.min(self.code.lines().count()))
    }
}
