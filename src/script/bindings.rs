//! The native functions behind a script's globals. All checks are in Rust, where a script cannot
//! modify them.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use rquickjs::{Array, Ctx, Exception, Function, Object};

use super::error::ScriptError;
use super::interface::{Call, Host, Limits};
use super::outcome::OutputBuffer;
use super::replay::{CallStatus, Replay};

/// The state of one run that the engine's callbacks share.
pub(super) struct Bindings {
    pub(super) replay: RefCell<Replay>,
    host: Arc<dyn Host>,
    output: OutputBuffer,
    limits: Limits,
    start_time: Instant,
    /// The number of bytes copied out of the engine, which its memory limit does not count.
    exported_bytes: Cell<usize>,
    /// The first fatal error. It remains set even if the script catches the exception.
    fatal_error: OnceCell<ScriptError>,
}

impl Bindings {
    pub(super) fn new(
        replay: Replay,
        host: Arc<dyn Host>,
        output: OutputBuffer,
        limits: Limits,
    ) -> Rc<Self> {
        Rc::new(Self {
            replay: RefCell::new(replay),
            host,
            output,
            limits,
            start_time: Instant::now(),
            exported_bytes: Cell::new(0),
            fatal_error: OnceCell::new(),
        })
    }

    /// Returns the error that must stop the script, including an expired timeout.
    pub(super) fn get_fatal_error(&self) -> Option<&ScriptError> {
        if self.start_time.elapsed() > self.limits.time {
            return Some(self.fatal_error.get_or_init(|| ScriptError::Timeout(self.limits.time)));
        }
        self.fatal_error.get()
    }

    /// Builds the `host` argument of `prelude.js`.
    pub(super) fn to_object<'js>(self: &Rc<Self>, ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
        let object = Object::new(ctx.clone())?;
        macro_rules! bind {
            ($property:literal, $method:ident($($argument:ident),*)) => {
                let bindings = Rc::clone(self);
                let function = move |ctx: Ctx<'js>, $($argument: rquickjs::String<'js>),*| {
                    // The engine checks for interrupts by instruction count, and host calls are
                    // slow.
                    if let Some(error) = bindings.get_fatal_error() {
                        return Err(bindings.abort_script(&ctx, error.clone()));
                    }
                    bindings.$method(&ctx, $($argument.to_string_lossy()?),*)
                };
                object.set($property, Function::new(ctx.clone(), function)?)?;
            };
        }
        bind!("listTools", list_tools());
        bind!("hasTool", has_tool(name));
        bind!("describeTool", describe_tool(name));
        bind!("submitCall", submit_call(name, arguments));
        bind!("printLine", print_line(line));
        Ok(object)
    }

    fn list_tools<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Array<'js>> {
        let list = Array::new(ctx.clone())?;
        for (index, (name, description)) in self.host.tools().into_iter().enumerate() {
            let tool = Object::new(ctx.clone())?;
            tool.set("name", name)?;
            tool.set("description", description)?;
            list.set(index, tool)?;
        }
        Ok(list)
    }

    fn has_tool(&self, _: &Ctx<'_>, name: String) -> rquickjs::Result<bool> {
        Ok(self.host.has(&name))
    }

    fn describe_tool(&self, _: &Ctx<'_>, name: String) -> rquickjs::Result<Option<String>> {
        Ok(self.host.describe(&name))
    }

    /// Returns the refusal message if the call is refused.
    fn submit_call(
        &self,
        ctx: &Ctx<'_>,
        name: String,
        arguments: String,
    ) -> rquickjs::Result<Option<String>> {
        self.count_exported_bytes(ctx, name.len() + arguments.len())?;
        let status = self.replay.borrow_mut().submit_call(Call { name, arguments }, &*self.host);
        match status.map_err(|error| self.abort_script(ctx, error))? {
            CallStatus::Accepted => Ok(None),
            CallStatus::Refused(message) => Ok(Some(message)),
        }
    }

    fn print_line(&self, ctx: &Ctx<'_>, line: String) -> rquickjs::Result<()> {
        self.output.push_line(&line);
        self.count_exported_bytes(ctx, line.len())
    }

    fn count_exported_bytes(&self, ctx: &Ctx<'_>, bytes: usize) -> rquickjs::Result<()> {
        self.exported_bytes.set(self.exported_bytes.get().saturating_add(bytes));
        if self.exported_bytes.get() > self.limits.memory_bytes {
            return Err(self.abort_script(ctx, ScriptError::MemoryLimit(self.limits.memory_bytes)));
        }
        Ok(())
    }

    /// Throws an internal error, which skips `catch` and `finally` blocks.
    fn abort_script(&self, ctx: &Ctx<'_>, error: ScriptError) -> rquickjs::Error {
        self.fatal_error.get_or_init(|| error);
        Exception::throw_internal(ctx, "the script was aborted")
    }
}
