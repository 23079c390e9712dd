//! Asking the host's name servers for other records than addresses, as glibc is set up to.

use std::ffi::{CStr, c_char, c_int};

const CLASS_IN: c_int = 1;
const HOST_NOT_FOUND: c_int = 1;
const NO_DATA: c_int = 4;

unsafe extern "C" {
    fn res_query(
        name: *const c_char,
        class: c_int,
        kind: c_int,
        reply: *mut u8,
        room: c_int,
    ) -> c_int;
    safe fn __h_errno_location() -> *mut c_int;
}

/// Why there is no reply with records in it.
#[expect(missing_docs)]
pub enum NoRecords {
    NoSuchName,
    NoneOfThatType,
    Failed,
}

/// A name server's whole reply.
pub fn query(name: &CStr, record_type: u16) -> Result<Vec<u8>, NoRecords> {
    let mut reply = vec![0; u16::MAX.into()];
    let (kind, room) = (record_type.into(), u16::MAX.into());
    // SAFETY: `name` ends with a zero, and at most `room` bytes are written.
    let length = unsafe { res_query(name.as_ptr(), CLASS_IN, kind, reply.as_mut_ptr(), room) };
    if let Ok(length) = usize::try_from(length) {
        reply.truncate(length);
        return Ok(reply);
    }
    // SAFETY: it points to this thread's own variable.
    Err(match unsafe { *__h_errno_location() } {
        HOST_NOT_FOUND => NoRecords::NoSuchName,
        NO_DATA => NoRecords::NoneOfThatType,
        _ => NoRecords::Failed,
    })
}
