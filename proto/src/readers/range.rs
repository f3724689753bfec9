//! Hydra's `range(start, stop, step)`, computed in decimal so that `range(0, 1, 0.1)` holds `0.3`.

use crate::formats::limits;

/// The name and the arguments of `name(a, b)`.
pub fn call(text: &str) -> Option<(&str, Vec<&str>)> {
    let (name, arguments) = text.trim().strip_suffix(')')?.split_once('(')?;
    Some((name.trim(), arguments.split(',').map(str::trim).collect()))
}

/// `digits × 10^-scale`.
struct Decimal {
    digits: i128,
    scale: u32,
    is_float: bool,
}

impl Decimal {
    fn parse(text: &str) -> Option<Decimal> {
        let text = text.replace('_', "");
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((&text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let scale = i32::try_from(fraction.len())
            .ok()?
            .checked_sub(exponent.parse().ok()?)?;
        // No more places than the digits can hold, since each is written out.
        10_i128.checked_pow(scale.max(0).unsigned_abs())?;
        let digits = digits.checked_mul(10_i128.checked_pow(scale.min(0).unsigned_abs())?)?;
        Some(Decimal {
            digits,
            scale: scale.max(0).unsigned_abs(),
            is_float: whole.len() < text.len(),
        })
    }

    fn at_scale(&self, scale: u32) -> Option<i128> {
        self.digits
            .checked_mul(10_i128.checked_pow(scale - self.scale)?)
            .filter(|digits| digits.unsigned_abs() < 1 << 120)
    }
}

fn show(digits: i128, scale: u32, is_float: bool) -> String {
    if !is_float {
        return digits.to_string();
    }
    let padded = format!(
        "{:0>width$}",
        digits.unsigned_abs(),
        width = scale as usize + 1
    );
    let (whole, fraction) = padded.split_at(padded.len() - scale as usize);
    format!(
        "{}{whole}.{:0<1}",
        if digits < 0 { "-" } else { "" },
        fraction.trim_end_matches('0')
    )
}

/// Lists the values of a range. Errors are `cause: remedy`.
pub fn expand(arguments: &[&str]) -> Result<Vec<String>, String> {
    let shown = format!("range({})", arguments.join(","));
    let wrong = || {
        format!(
            "`{shown}` is not a range: write range(stop), range(start,stop) or range(start,stop,step)"
        )
    };
    let mut bounds = ["0", "", "1"];
    for (position, argument) in arguments.iter().enumerate() {
        let (slot, value) = match argument.split_once('=') {
            Some((name, value)) => (
                ["start", "stop", "step"]
                    .iter()
                    .position(|it| *it == name.trim()),
                value.trim(),
            ),
            None => (
                Some(if arguments.len() == 1 { 1 } else { position }),
                *argument,
            ),
        };
        *slot
            .and_then(|slot| bounds.get_mut(slot))
            .ok_or_else(wrong)? = value;
    }
    let bounds: Vec<Decimal> = bounds
        .into_iter()
        .map(Decimal::parse)
        .collect::<Option<_>>()
        .ok_or_else(wrong)?;
    let scale = bounds.iter().map(|bound| bound.scale).max().unwrap_or(0);
    let scaled: Option<Vec<i128>> = bounds.iter().map(|bound| bound.at_scale(scale)).collect();
    let Some(&[start, stop, step]) = scaled.as_deref().filter(|scaled| scaled[2] != 0) else {
        return Err(wrong());
    };
    let count = (stop - start + step - step.signum()) / step;
    if count <= 0 {
        return Err(format!(
            "`{shown}` has no values: a range stops before its second number"
        ));
    }
    if count > limits::UNITS_PER_JOB.into() {
        return Err(format!(
            "`{shown}` has {count} values: a job has at most {} units",
            limits::UNITS_PER_JOB
        ));
    }
    let is_float = bounds.iter().any(|bound| bound.is_float);
    Ok((0..count)
        .map(|index| show(start + index * step, scale, is_float))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Result<String, String> {
        expand(&call(text).unwrap().1).map(|values| values.join(" "))
    }

    #[test]
    fn ranges_are_exact() {
        assert_eq!(values("range(3)").unwrap(), "0 1 2");
        assert_eq!(values("range(5, 0, -2)").unwrap(), "5 3 1");
        assert_eq!(
            values("range(-0.1,0.35,0.1)").unwrap(),
            "-0.1 0.0 0.1 0.2 0.3"
        );
        assert_eq!(values("range(1e-3,3e-3,1e-3)").unwrap(), "0.001 0.002");
        assert_eq!(values("range(0,stop=10,step=5)").unwrap(), "0 5");
        assert_eq!(
            values("range(18446744073709551615,18446744073709551616)").unwrap(),
            "18446744073709551615"
        );
    }

    #[test]
    fn empty_endless_and_huge_ranges_are_refused() {
        for bad in [
            "range(0)",
            "range(3,1)",
            "range(0,1,0)",
            "range(a)",
            "range(1e12)",
            "range(1e999)",
            "range(1e-999999,2e-999999,1e-999999)",
            "range(1,2,3,4)",
        ] {
            assert!(values(bad).is_err(), "{bad}");
        }
    }
}
