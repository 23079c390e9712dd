//! An agent's sealed values, which it can pass on without reading them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use cofferdam_flow::Taint;
use cofferdam_ipc::Blob;
use cofferdam_protocol::refusal::Refusal;
use cofferdam_protocol::worker::{Handle, ToolOutput};

use crate::error::{BrokerError, cause};

const MAX_VALUES: usize = 1024;

const MAX_BYTES: usize = 1 << 30;

/// A result or a failure, with its label.
pub struct Value {
    pub taint: Taint,
    pub result: Result<ToolOutput, Refusal>,
}

impl Value {
    pub fn size(&self) -> usize {
        self.result.as_ref().map_or(0, |output| {
            output.size() + output.image.as_ref().map_or(0, |(_, bytes)| bytes.size())
        })
    }

    pub fn try_clone(&self) -> std::io::Result<Self> {
        let result = match &self.result {
            Ok(output) => Ok(output.try_clone()?),
            Err(refusal) => Err(refusal.clone()),
        };
        Ok(Self {
            taint: self.taint.clone(),
            result,
        })
    }
}

/// One agent's sealed values. A handle is a key of this table, so it is bound to that agent.
#[derive(Default)]
pub struct SealedStore {
    values: RefCell<HashMap<Handle, Rc<Value>>>,
    sealed: Cell<u64>,
}

impl SealedStore {
    pub fn seal(&self, value: Value) -> Result<Handle, Refusal> {
        let mut values = self.values.borrow_mut();
        // The new value's own size does not count, or a refusal would tell something of it.
        if values.len() >= MAX_VALUES
            || values.values().map(|value| value.size()).sum::<usize>() > MAX_BYTES
        {
            return Err(format!(
                "the agent holds {MAX_VALUES} sealed values, or 1 GiB of them, so this one was dropped"
            )
            .into());
        }
        self.sealed.set(self.sealed.get() + 1);
        values.insert(Handle(self.sealed.get()), Rc::new(value));
        Ok(Handle(self.sealed.get()))
    }

    pub fn get(&self, handle: Handle) -> Result<Rc<Value>, BrokerError> {
        self.values
            .borrow()
            .get(&handle)
            .cloned()
            .ok_or(BrokerError::NoSealedValue(handle.0))
    }

    /// The error holds the tool's own words, so it has the value's label.
    pub fn json(&self, handle: Handle) -> Result<Blob, BrokerError> {
        match &self.get(handle)?.result {
            Ok(output) => output.json.try_clone().map_err(cause),
            Err(refusal) => Err(BrokerError::SealedFailure(refusal.clone())),
        }
    }

    pub fn release(&self, handle: Handle) {
        self.values.borrow_mut().remove(&handle);
    }
}
