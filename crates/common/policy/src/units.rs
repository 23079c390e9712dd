//! Sizes and durations, as people write them.

use std::time::Duration;

use crate::ValueError;

/// Reads `4GiB`, `10 MB`, `1.5g` or a number of bytes. A bare `K`, `M` or `G` is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, ValueError> {
    let refuse = || format!("{text:?} is not a size; write it like 512MiB, 10MB or 4GiB");
    let (number, unit, "") = quantity(text.trim()).ok_or_else(refuse)? else {
        return Err(refuse().into());
    };
    let unit = unit.to_ascii_lowercase();
    let power = |prefix: &str| {
        ["k", "m", "g", "t"]
            .iter()
            .position(|known| *known == prefix)
    };
    let factor = match unit.split_at_checked(1) {
        None | Some(("b", "" | "yte" | "ytes")) => 1.0,
        Some((prefix, "" | "i" | "ib")) => {
            1024f64.powi(power(prefix).ok_or_else(refuse)? as i32 + 1)
        }
        Some((prefix, "b")) => 1000f64.powi(power(prefix).ok_or_else(refuse)? as i32 + 1),
        _ => return Err(refuse().into()),
    };
    match number * factor {
        ..1.0 => Err(format!("a size of {text:?} leaves no room for anything").into()),
        bytes @ ..1e18 => Ok(bytes as u64),
        _ => Err(format!("a size of {text:?} is too large").into()),
    }
}

/// Reads `30s`, `1h30m`, `2 minutes`, `500ms` or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    let refuse = || format!("{text:?} is not a duration; write it like 30s, 10m or 1h30m");
    let (mut rest, mut seconds) = (text.trim(), 0.0);
    loop {
        let (number, unit, after) = quantity(rest).ok_or_else(refuse)?;
        seconds += match unit.to_ascii_lowercase().as_str() {
            "" if after.is_empty() && seconds == 0.0 => number,
            "ms" => number / 1000.0,
            "s" | "sec" | "secs" | "second" | "seconds" => number,
            "m" | "min" | "mins" | "minute" | "minutes" => number * 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => number * 3600.0,
            "d" | "day" | "days" => number * 86400.0,
            _ => return Err(refuse().into()),
        };
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    match seconds {
        ..0.001 => Err(format!("a duration of {text:?} leaves no time for anything").into()),
        ..=31_622_400.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("a duration of {text:?} is longer than the limit of a year").into()),
    }
}

/// Splits off a number and the word after it.
fn quantity(text: &str) -> Option<(f64, &str, &str)> {
    let end =
        |text: &str, keep: fn(char) -> bool| text.find(|next| !keep(next)).unwrap_or(text.len());
    let (number, rest) = text.split_at(end(text, |next| {
        next.is_ascii_digit() || "._".contains(next)
    }));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(end(rest, |next| next.is_ascii_alphabetic()));
    Some((
        number.replace('_', "").parse().ok()?,
        unit,
        rest.trim_start(),
    ))
}

/// The shortest exact spelling of a size.
pub fn show_size(bytes: u64) -> String {
    let units = [
        (1 << 30, "GiB"),
        (1_000_000_000, "GB"),
        (1 << 20, "MiB"),
        (1_000_000, "MB"),
    ];
    let mut units = units.into_iter().chain([(1 << 10, "KiB"), (1000, "kB")]);
    let (factor, unit) = units
        .find(|(factor, _)| bytes.is_multiple_of(*factor))
        .unwrap_or((1, "B"));
    format!("{}{unit}", bytes / factor)
}

/// The shortest exact spelling of a duration, in one unit.
pub fn show_duration(duration: Duration) -> String {
    let (milliseconds, units) = (
        duration.as_millis(),
        [(3_600_000, "h"), (60_000, "m"), (1000, "s")],
    );
    let exact = units
        .into_iter()
        .find(|(factor, _)| milliseconds.is_multiple_of(*factor));
    let (factor, unit) = exact.unwrap_or((1, "ms"));
    format!("{}{unit}", milliseconds / factor)
}
