//! Gives more digits to ranked values that rounding would make look the same.

use std::collections::HashMap;

use muster_proto::receipt::Metric;

use crate::show::number;

/// This many significant digits tell any two floats apart.
const ALL_DIGITS: usize = 17;

fn rounded_to(digits: usize, value: f64) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// Returns a text for each value that rounds as another does, by the value's bits. It has the fewest digits that tell
/// those values apart.
pub fn for_ties(mut values: Vec<f64>) -> HashMap<u64, String> {
    values.retain(|value| value.is_finite());
    values.sort_by(f64::total_cmp);
    values.dedup();
    let mut texts = HashMap::new();
    let alike = values.chunk_by(|a, b| number(*a) == number(*b));
    for tie in alike.filter(|tie| tie.len() > 1) {
        let is_enough = |digits: &usize| {
            tie.windows(2)
                .all(|pair| rounded_to(*digits, pair[0]) != rounded_to(*digits, pair[1]))
        };
        let digits = (6..ALL_DIGITS).find(is_enough).unwrap_or(ALL_DIGITS);
        for &value in tie {
            texts.insert(
                value.to_bits(),
                Metric(rounded_to(digits, value)).to_string(),
            );
        }
    }
    texts
}
