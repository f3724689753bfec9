//! What the figures of a study's report and of `muster plot` share: text that stays text, and round steps for an axis.

/// Returns `words` as the content of an element. Characters that XML does not allow become spaces.
pub fn escape(words: &str) -> String {
    words
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(
            |it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'),
            " ",
        )
}

/// Returns a text element.
pub fn label(x: f64, y: f64, attributes: &str, words: &str) -> String {
    let escaped = escape(words);
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{escaped}</text>\n")
}

/// Returns a straight line.
pub fn line(from: (f64, f64), to: (f64, f64), colour: &str, width: impl Into<f64>) -> String {
    format!(
        "<line x1='{:.1}' y1='{:.1}' x2='{:.1}' y2='{:.1}' stroke='{colour}' stroke-width='{}'/>\n",
        from.0,
        from.1,
        to.0,
        to.1,
        width.into()
    )
}

/// Returns the smallest step of 1, 2 or 5 times a power of ten of which `most_steps` cover `span`.
pub fn round_step(span: f64, most_steps: f64) -> f64 {
    let power = 10_f64.powf((span / most_steps).log10().floor());
    let factor = [1.0, 2.0, 5.0]
        .into_iter()
        .find(|factor| factor * power * most_steps >= span);
    factor.unwrap_or(10.0) * power
}
