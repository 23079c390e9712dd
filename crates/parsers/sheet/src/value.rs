//! Writes a cell's value in one form, whatever the locale and date system of its file.

use std::borrow::Cow;

use calamine::{DataRef, ExcelDateTime};

use crate::notation::Notation;

/// 9999-12-31, after which Excel shows no date.
const LAST_SERIAL_DAY: f64 = 2_958_465.0;
const SECONDS_IN_A_DAY: f64 = 86_400.0;

pub fn text<'a>(value: &'a DataRef, notation: &Notation) -> Cow<'a, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::String(text) => text.into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::Bool(value) => boolean(*value).into(),
        DataRef::Int(value) => number(*value as f64, notation).into(),
        DataRef::Float(value) => number(*value, notation).into(),
        DataRef::DateTime(serial)
            if matches!(notation, Notation::Time) && (1.0..61.0).contains(&serial.as_f64()) =>
        {
            // The cell shows only the time of day, and nobody means a date in early 1900.
            let days = serial.as_f64();
            format!(
                "{} ({})",
                clock(days.fract() * SECONDS_IN_A_DAY),
                decimal(days)
            )
            .into()
        }
        DataRef::DateTime(serial) => serial_date(serial).into(),
        DataRef::DateTimeIso(date) => iso_date(date).into(),
        DataRef::DurationIso(duration) => {
            iso_duration(duration).map_or(duration.into(), Into::into)
        }
        DataRef::Error(error) => error.to_string().into(),
    }
}

pub fn boolean(value: bool) -> &'static str {
    if value { "TRUE" } else { "FALSE" }
}

pub fn number(value: f64, notation: &Notation) -> String {
    match notation {
        Notation::Percent => decimal(value * 100.0) + "%",
        Notation::Shown(format) if value.abs() < 1e18 => {
            as_shown(&format.format(value, &Default::default()), value)
        }
        _ => decimal(value),
    }
}

/// What the cell shows. If that lacks a digit or the sign, the whole value follows it.
pub fn as_shown(shown: &str, value: f64) -> String {
    let (shown, exact) = (
        Vec::from_iter(shown.split_whitespace()).join(" "),
        decimal(value),
    );
    let digits = |text: &str| String::from_iter(text.chars().filter(char::is_ascii_digit));
    let (all, needed) = (digits(&shown), digits(&exact));
    let is_padding = |rest: &str| rest.bytes().all(|byte| byte == b'0');
    let has_digits = all
        .trim_start_matches('0')
        .strip_prefix(needed.trim_start_matches('0'))
        .is_some_and(is_padding);
    let has_sign = value >= 0.0 || shown.contains(['-', '−', '(']);
    match shown.is_empty() {
        true => exact,
        false if has_digits && has_sign && !all.is_empty() => shown,
        false => format!("{shown} ({exact})"),
    }
}

/// Spreadsheets show 15 significant digits, which hides the error in 0.1 + 0.2.
fn decimal(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e18 {
        return (value as i64).to_string();
    }
    let is_ordinary = (1e-9..1e18).contains(&value.abs());
    let shortest = is_ordinary
        .then(|| value.to_string())
        .filter(|text| text.len() <= 16);
    shortest.unwrap_or_else(|| {
        let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
        if is_ordinary {
            rounded.to_string()
        } else {
            format!("{rounded:e}")
        }
    })
}

fn serial_date(serial: &ExcelDateTime) -> String {
    let days = serial.as_f64();
    if serial.is_duration() || (0.0..1.0).contains(&days) {
        return clock(days * SECONDS_IN_A_DAY);
    }
    if !(0.0..LAST_SERIAL_DAY + 1.0).contains(&days) {
        return decimal(days);
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let seconds = u32::from(hour) * 3600 + u32::from(minute) * 60 + u32::from(second);
    match (seconds, milli) {
        (0, 0) => date,
        _ => format!(
            "{date} {}",
            clock(f64::from(seconds) + f64::from(milli) / 1000.0)
        ),
    }
}

/// A time of day, or a duration of any number of hours.
fn clock(seconds: f64) -> String {
    let sign = if seconds < 0.0 { "-" } else { "" };
    let millis = (seconds.abs() * 1000.0).round() as u64;
    let time = format!(
        "{sign}{:02}:{:02}:{:02}",
        millis / 3_600_000,
        millis / 60_000 % 60,
        millis / 1000 % 60
    );
    if millis.is_multiple_of(1000) {
        time
    } else {
        format!("{time}.{:03}", millis % 1000)
    }
}

pub fn iso_date(date: &str) -> String {
    match date.trim_end_matches('Z').split_once('T') {
        Some((day, time)) if time.bytes().all(|byte| b"0:.".contains(&byte)) => day.to_owned(),
        _ => date.replacen('T', " ", 1),
    }
}

/// Reads a duration such as `PT36H05M00S`.
pub fn iso_duration(duration: &str) -> Option<String> {
    let sign = if duration.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = duration.trim_start_matches('-').strip_prefix('P')?;
    let mut seconds = 0.0;
    for (unit, size) in [
        ('D', SECONDS_IN_A_DAY),
        ('H', 3600.0),
        ('M', 60.0),
        ('S', 1.0),
    ] {
        if let Some((amount, after)) = rest.split_once(unit) {
            seconds += amount.trim_start_matches('T').parse::<f64>().ok()? * size;
            rest = after;
        }
    }
    Some(clock(sign * seconds))
}
