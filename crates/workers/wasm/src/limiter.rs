//! The memory that one instance may have, and a plain account of why it trapped.

use wasmtime::{ResourceLimiter, Trap};

const MAX_MEMORY: usize = 2 << 30;
const MAX_TABLE_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub struct Limiter {
    /// Over all of the instance's memories.
    memory: usize,
    was_refused: bool,
}

impl Limiter {
    pub fn blame(&self, error: &wasmtime::Error) -> String {
        match error.downcast_ref::<Trap>() {
            _ if self.was_refused => {
                format!(
                    "it needs more than the limit of {} GiB of memory",
                    MAX_MEMORY >> 30
                )
            }
            Some(Trap::StackOverflow) => "it is nested too deeply".into(),
            Some(Trap::UnreachableCodeReached) => {
                "it is damaged in a way that made the parser give up".into()
            }
            _ => format!("the parser failed: {}", crate::explain(error)),
        }
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.memory = self.memory.saturating_add(desired - current);
        self.was_refused = self.memory > MAX_MEMORY;
        if self.was_refused {
            wasmtime::bail!("out of memory")
        } else {
            Ok(true)
        }
    }

    fn table_growing(
        &mut self,
        _: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(desired <= MAX_TABLE_ENTRIES)
    }

    fn instances(&self) -> usize {
        16
    }

    fn tables(&self) -> usize {
        16
    }

    fn memories(&self) -> usize {
        4
    }
}
