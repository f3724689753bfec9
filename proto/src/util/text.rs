//! Durations, sizes, counts and suggestions, as people write and read them.

use bytesize::{GIB, KIB, MIB};

/// Parses `90s`, `2h` or `1h 30m` to milliseconds.
pub fn parse_duration(text: &str) -> Result<u64, String> {
    let millis = humantime::parse_duration(text)
        .ok()
        .and_then(|span| u64::try_from(span.as_millis()).ok());
    // humantime reads `M` as months, which nobody who types `30M` here means.
    millis
        .filter(|&millis| millis < u64::MAX / 4 && !text.ends_with('M'))
        .ok_or_else(|| {
            format!("`{text}` is not a duration: give it a unit, as in 500ms, 90s, 30m or 2h")
        })
}

/// Parses `512MiB` or `8GB` to whole MiB, rounded up.
pub fn parse_mib(text: &str) -> Result<u64, String> {
    let has_unit = text
        .trim_end()
        .ends_with(|last: char| last.is_ascii_alphabetic());
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if has_unit && size.0 > 0 && size.0 < u64::MAX => Ok(size.0.div_ceil(MIB)),
        _ => Err(format!(
            "`{text}` is not a size: give it a unit, as in 512MiB or 8GiB"
        )),
    }
}

/// Writes a duration for people, as in `250ms`, `1.5s`, `2m05s` or `1h30m`.
pub fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..60 if millis % 1000 < 100 => format!("{seconds}s"),
        1..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Writes a time for people whose time zone is not known, as in `2025-03-01 14:05 UTC`.
pub fn utc(at: jiff::Timestamp) -> String {
    at.strftime("%F %R UTC").to_string()
}

/// Writes a number of bytes for people, as in `512 B` or `1.5 GiB`.
pub fn bytes(size: u64) -> String {
    let (unit, name) = match size {
        0..KIB => return format!("{size} B"),
        KIB..MIB => (KIB, "KiB"),
        MIB..GIB => (MIB, "MiB"),
        _ => (GIB, "GiB"),
    };
    let number = format!("{:.1}", size as f64 / unit as f64);
    format!("{} {name}", number.trim_end_matches(".0"))
}

/// Writes a number of MiB as [`bytes`] does.
pub fn mib(size: u64) -> String {
    bytes(size.saturating_mul(MIB))
}

/// Writes a number in full, with an exponent if it is very small or very large.
pub(crate) fn number(value: f64) -> String {
    let size = value.abs();
    if size.is_nan() {
        "nan".to_owned()
    } else if size != 0.0 && !(1e-5..1e16).contains(&size) {
        format!("{value:e}")
    } else {
        value.to_string()
    }
}

/// Writes a number with at most six significant digits.
pub fn figure(value: f64) -> String {
    number(format!("{value:.5e}").parse().unwrap_or(value))
}

/// Writes a number with its noun, as in `1 unit` or `3 units`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The first few of `names`, and how many are left out.
pub fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names
        .by_ref()
        .take(most)
        .map(|name| name.as_ref().to_owned())
        .collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The one of `known` for which `wrong` is likely a slip of the keys, if there is one.
pub(crate) fn nearest<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    let wrong: String = wrong.to_lowercase().chars().take(100).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&wrong, &name.to_lowercase());
    let name = known.iter().copied().min_by_key(|name| distance(name))?;
    (distance(name) <= (name.len() / 3).max(1)).then_some(name)
}

/// Those of `known` that `wrong` may have been meant for: the nearest, and then each that contains it.
pub fn near_names<'a>(wrong: &str, known: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    let slip = nearest(wrong, known);
    let part = wrong.to_lowercase();
    let has_part = move |name: &&str| Some(*name) != slip && name.to_lowercase().contains(&part);
    slip.into_iter()
        .chain(known.iter().copied().filter(has_part))
}

/// The remedy for a name that is none of `known`: the nearest one, or else the list.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(wrong, &known) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("use one of: {}", some_of(&known, 30)),
    }
}

/// Splits a parser's error of the form `cause: remedy` into those two parts.
pub(crate) fn split_remedy(error: &str) -> (&str, &str) {
    error.rsplit_once(": ").unwrap_or((error, "correct it"))
}

/// At most about `most` bytes of `text`, with a mark if that is not all.
pub fn clip(text: &str, most: usize) -> String {
    if text.len() <= most {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(most)])
    }
}

/// `text` as one word of a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let plain = |letter: char| letter.is_alphanumeric() || "_-+=.,/:@%".contains(letter);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Whether two texts differ only in case, spaces and punctuation.
pub fn is_same_text(one: &str, other: &str) -> bool {
    let gist = |text: &str| {
        text.to_lowercase()
            .chars()
            .filter(|it| it.is_alphanumeric())
            .collect::<String>()
    };
    gist(one) == gist(other)
}

/// Returns `text` with its control characters spelt out, so that it cannot move the cursor.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            shown.extend(letter.escape_default())
        } else {
            shown.push(letter)
        }
    }
    shown
}

/// Formats a number with five significant digits, for a table on a screen.
pub fn rounded(value: f64) -> String {
    let size = value.abs();
    if !value.is_finite() || (value.fract() == 0.0 && size < 1e15) {
        number(value)
    } else if !(1e-4..1e9).contains(&size) {
        format!("{value:.4e}")
    } else {
        let digits = format!(
            "{value:.*}",
            (4 - size.log10().floor() as i32).max(1) as usize
        );
        digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    }
}

/// Escapes what Markdown would take for markup.
pub fn for_markdown(cell: &str) -> String {
    let letters: Vec<char> = plain(cell).chars().collect();
    let is_inside_a_word = |at: usize| {
        at > 0
            && letters[at - 1].is_alphanumeric()
            && letters
                .get(at + 1)
                .is_some_and(|next| next.is_alphanumeric())
    };
    let mut escaped = String::new();
    for (at, &letter) in letters.iter().enumerate() {
        if r"\|<>[]*`&~$".contains(letter) || (letter == '_' && !is_inside_a_word(at)) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_sizes_need_a_unit() {
        assert_eq!(parse_duration("1h 30m"), Ok(5_400_000));
        assert_eq!(parse_duration("1.5h"), Ok(5_400_000));
        assert_eq!(parse_mib("8GiB"), Ok(8192));
        assert_eq!(parse_mib("1.5 GiB"), Ok(1536));
        assert_eq!(parse_mib("1GB"), Ok(954));
        for bad in ["90", "soon", "30M", ""] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
        for bad in ["8", "lots", "0GiB", "-1GiB"] {
            assert!(parse_mib(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(
            suggest("timout", ["run", "timeout"]),
            "did you mean `timeout`?"
        );
        assert_eq!(
            suggest("banana", ["run", "timeout"]),
            "use one of: run, timeout"
        );
    }
}
