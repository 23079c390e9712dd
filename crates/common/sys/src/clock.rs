//! The time as the user's own clock shows it.

/// The year, month, day, hour, minute and second, at `seconds` since 1970.
pub fn local(seconds: u64) -> [i32; 6] {
    // SAFETY: all zeroes is a valid `tm`, both pointers are live, and the environment changes only in
    // processes that have one thread.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(seconds as libc::time_t), &mut time);
        time
    };
    [
        time.tm_year + 1900,
        time.tm_mon + 1,
        time.tm_mday,
        time.tm_hour,
        time.tm_min,
        time.tm_sec,
    ]
}
