//! An axis of a plot: which values it spans, where each lies, and its ticks.

use std::str::FromStr;

use muster_engine::svg::round_step;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Linear,
    Log,
}

impl Scale {
    pub fn log_if(is_log: bool) -> Scale {
        if is_log { Scale::Log } else { Scale::Linear }
    }

    pub fn can_show(self, value: f64) -> bool {
        self == Scale::Linear || value > 0.0
    }

    /// Returns a number that grows evenly along the axis.
    pub fn position(self, value: f64) -> f64 {
        match self {
            Scale::Linear => value,
            Scale::Log => value.max(0.0).log10(),
        }
    }

    fn value(self, position: f64) -> f64 {
        match self {
            Scale::Linear => position,
            Scale::Log => 10_f64.powf(position),
        }
    }
}

/// The ends of an axis that the user has fixed, as in `0:1` or `:5`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range {
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Range, String> {
        let wrong = || {
            "write LOW:HIGH with the lower number first, as in 0:1; either may be left out"
                .to_owned()
        };
        let end = |end: &str| match end.trim().parse::<f64>() {
            _ if end.trim().is_empty() => Ok(None),
            Ok(number) if number.abs() < 1e150 => Ok(Some(number)),
            _ => Err(wrong()),
        };
        let (low, high) = text.split_once([':', ',']).ok_or_else(wrong)?;
        match (end(low)?, end(high)?) {
            (Some(low), Some(high)) if low >= high => Err(wrong()),
            (low, high) => Ok(Range { low, high }),
        }
    }
}

impl Range {
    pub fn contains(self, value: f64) -> bool {
        self.low.is_none_or(|low| low <= value) && self.high.is_none_or(|high| value <= high)
    }
}

/// A mark on an axis. A minor one has no text.
#[derive(Debug, Default)]
pub struct Tick {
    pub value: f64,
    pub text: String,
    /// What is raised after the text, as in 10 to the power of −3.
    pub exponent: String,
}

impl Tick {
    fn plain(value: f64, text: String) -> Tick {
        Tick {
            value,
            text: text.replace('-', "−"),
            exponent: String::new(),
        }
    }

    fn scientific(value: f64, digits: &str, exponent: i32) -> Tick {
        let text = match digits {
            "1" => "10".to_owned(),
            _ => format!("{digits}×10"),
        };
        Tick {
            exponent: exponent.to_string().replace('-', "−"),
            ..Tick::plain(value, text)
        }
    }
}

pub struct Axis {
    scale: Scale,
    /// The positions of its ends.
    low: f64,
    high: f64,
}

impl Axis {
    /// Returns an axis from the least to the greatest of `values`, with a margin that is a share of its length.
    pub fn covering(
        values: impl Iterator<Item = f64>,
        scale: Scale,
        fixed: Range,
        margin: f64,
    ) -> Axis {
        let positions = values
            .filter(|&it| scale.can_show(it))
            .map(|it| scale.position(it));
        let (least, most) = positions.fold((f64::MAX, f64::MIN), |ends, it| {
            (ends.0.min(it), ends.1.max(it))
        });
        let fixed_low = fixed.low.map(|it| scale.position(it));
        let fixed_high = fixed.high.map(|it| scale.position(it));
        let low = fixed_low.unwrap_or(least.min(fixed_high.unwrap_or(f64::MAX)));
        let high = fixed_high.unwrap_or(most.max(low));
        let size = low.abs().max(high.abs());
        // Equal values need some room too.
        let is_flat = high - low <= size * 1e-12;
        let room = match (is_flat, size > 0.0) {
            (false, _) => (high - low) * margin,
            (true, true) => size * 0.1,
            (true, false) => 1.0,
        };
        let is_free = |end: Option<f64>| f64::from(end.is_none() || is_flat);
        Axis {
            scale,
            low: low - room * is_free(fixed_low),
            high: high + room * is_free(fixed_high),
        }
    }

    /// Returns how far along the axis a value lies, where 0 and 1 are its ends.
    pub fn share(&self, value: f64) -> f64 {
        (self.scale.position(value) - self.low) / (self.high - self.low)
    }

    /// Returns about `most` ticks with text. They are at least `least_step` apart.
    pub fn ticks(&self, most: f64, least_step: f64) -> Vec<Tick> {
        let has_room_for_powers = self.scale == Scale::Log && self.high - self.low >= 1.0;
        let mut ticks = if has_room_for_powers {
            self.ticks_at_powers(most)
        } else {
            self.even_ticks(most, least_step)
        };
        ticks.retain(|tick| (-1e-9..=1.0 + 1e-9).contains(&self.share(tick.value)));
        ticks
    }

    fn even_ticks(&self, most: f64, least_step: f64) -> Vec<Tick> {
        let (low, high) = (self.scale.value(self.low), self.scale.value(self.high));
        let step = round_step(high - low, most).max(least_step);
        let size = low.abs().max(high.abs());
        let decimals = |unit: f64| (-(step / unit).log10() - 1e-9).ceil().max(0.0) as usize;
        let tick = |value: f64| match size {
            _ if value == 0.0 && !(1e-3..1e4).contains(&size) => Tick::plain(0.0, "0".to_owned()),
            1e-3..1e4 => Tick::plain(value, format!("{value:.*}", decimals(1.0))),
            1e4..1e6 => Tick::plain(value, format!("{:.*}k", decimals(1e3), value / 1e3)),
            1e6..1e9 => Tick::plain(value, format!("{:.*}M", decimals(1e6), value / 1e6)),
            1e9..1e12 => Tick::plain(value, format!("{:.*}B", decimals(1e9), value / 1e9)),
            _ => {
                let exponent = size.log10().floor() as i32;
                let unit = 10_f64.powi(exponent);
                Tick::scientific(
                    value,
                    &format!("{:.*}", decimals(unit), value / unit),
                    exponent,
                )
            }
        };
        let numbers = (low / step).floor() as i64..=(high / step).ceil() as i64;
        numbers
            .take(100)
            .map(|number| tick(number as f64 * step))
            .collect()
    }

    fn ticks_at_powers(&self, most: f64) -> Vec<Tick> {
        let decades = self.high - self.low;
        let stride = round_step(decades, most).max(1.0) as i32;
        let labels_2_and_5 = decades < 2.0;
        let is_plain = self.low > -4.0 && self.high < 4.0 && labels_2_and_5;
        let mut ticks = Vec::new();
        for exponent in self.low.floor() as i32..=self.high.ceil() as i32 {
            for digit in 1..=9 {
                let value = f64::from(digit) * 10_f64.powi(exponent);
                let has_text = match digit {
                    1 => exponent % stride == 0,
                    2 | 5 => labels_2_and_5,
                    _ => false,
                };
                if has_text && is_plain {
                    ticks.push(Tick::plain(
                        value,
                        format!("{value:.*}", (-exponent).max(0) as usize),
                    ));
                } else if has_text {
                    ticks.push(Tick::scientific(value, &digit.to_string(), exponent));
                } else if stride == 1 || (digit == 1 && stride <= 5) {
                    ticks.push(Tick {
                        value,
                        ..Tick::default()
                    });
                }
            }
        }
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(low: f64, high: f64, scale: Scale) -> String {
        let axis = Axis::covering([low, high].into_iter(), scale, Range::default(), 0.0);
        let label = |tick: Tick| match tick.exponent.as_str() {
            "" => tick.text,
            exponent => format!("{}^{exponent}", tick.text),
        };
        let labels = axis.ticks(5.0, 0.0).into_iter().map(label);
        Vec::from_iter(labels.filter(|it| !it.is_empty())).join(" ")
    }

    #[test]
    fn ticks_are_round_and_have_equally_many_decimals() {
        assert_eq!(labels(-0.25, 0.61, Scale::Linear), "−0.2 0.0 0.2 0.4 0.6");
        assert_eq!(labels(0.0, 1e5, Scale::Linear), "0 20k 40k 60k 80k 100k");
        assert_eq!(
            labels(0.0, 4.4e-5, Scale::Linear),
            "0 10^−5 2×10^−5 3×10^−5 4×10^−5"
        );
        assert_eq!(labels(2.0, 2.0, Scale::Linear), "1.8 1.9 2.0 2.1 2.2");
    }

    #[test]
    fn a_logarithmic_axis_has_labels_however_short_or_long_it_is() {
        assert_eq!(labels(2.1, 2.55, Scale::Log), "2.1 2.2 2.3 2.4 2.5");
        assert_eq!(labels(0.15, 6.0, Scale::Log), "0.2 0.5 1 2 5");
        assert_eq!(labels(0.005, 20.0, Scale::Log), "10^−2 10^−1 10^0 10^1");
        assert_eq!(labels(0.5, 1e35, Scale::Log), "10^0 10^10 10^20 10^30");
    }
}
