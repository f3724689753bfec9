//! The flags that say how a figure looks.

use std::str::FromStr;

use muster_proto::Refusal;

use super::axis::{Range, Scale};
use super::curve::Treatment;
use super::mean::Band;

const POINTS_PER_INCH: f64 = 72.0;
const UNITS: [(&str, f64); 5] = [
    ("in", POINTS_PER_INCH),
    ("cm", POINTS_PER_INCH / 2.54),
    ("mm", POINTS_PER_INCH / 25.4),
    ("pt", 1.0),
    ("px", 0.75),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Figure")]
pub struct FigureOptions {
    /// What the band around a mean shows
    #[arg(long, value_enum, default_value_t)]
    pub band: Band,
    /// Smooth each cell's curve: the weight of the past in a moving average, such as 0.9
    #[arg(long, default_value_t = 0.0, value_name = "WEIGHT", value_parser = parse_weight)]
    pub smooth: f64,
    /// Put the values on a logarithmic axis
    #[arg(long, alias = "log")]
    pub log_y: bool,
    /// Put the steps on a logarithmic axis
    #[arg(long)]
    pub log_x: bool,
    /// Show only these steps; either end may be left out
    #[arg(long, value_name = "LOW:HIGH", allow_hyphen_values = true)]
    pub x_range: Option<Range>,
    /// Show only these values; either end may be left out
    #[arg(long, value_name = "LOW:HIGH", allow_hyphen_values = true)]
    pub y_range: Option<Range>,
    /// The size in print, in `in`, `cm`, `mm`, `pt` or `px`. Text is 9 pt at any size
    #[arg(long, default_value = "5.5x3.4in", value_name = "WIDTHxHEIGHT")]
    pub size: Size,
    /// A title above the figure
    #[arg(long, value_name = "TEXT")]
    pub title: Option<String>,
    /// The name of the horizontal axis
    #[arg(long, default_value = "step", value_name = "TEXT")]
    pub x_label: String,
    /// The name of the vertical axis [default: the metric's]
    #[arg(long, value_name = "TEXT")]
    pub y_label: Option<String>,
    /// A name in the legend. Give one for each entry, in the legend's order
    #[arg(long = "label", value_name = "TEXT")]
    pub labels: Vec<String>,
    /// Leave out the line that says what bands and dashes mean
    #[arg(long)]
    pub no_caption: bool,
}

impl FigureOptions {
    pub fn treatment(&self) -> Treatment {
        Treatment {
            x_scale: Scale::log_if(self.log_x),
            y_scale: Scale::log_if(self.log_y),
            x_range: self.x_range.unwrap_or_default(),
            smoothing: self.smooth,
        }
    }

    /// Refuses a range that a logarithmic axis cannot have.
    pub fn check(&self) -> Result<(), Refusal> {
        for (axis, is_log, range) in [
            ("x", self.log_x, self.x_range),
            ("y", self.log_y, self.y_range),
        ] {
            let Range { low, high } = range.unwrap_or_default();
            if is_log && [low, high].into_iter().flatten().any(|end| end <= 0.0) {
                return Err(Refusal::bad_input(
                    format!("--{axis}-range reaches 0 or less, which --log-{axis} cannot show"),
                    "give ends above 0, or leave one out, as in :5",
                ));
            }
        }
        Ok(())
    }
}

fn parse_weight(text: &str) -> Result<f64, String> {
    let weight = text.parse().ok().filter(|it| (0.0..1.0).contains(it));
    weight.ok_or_else(|| "give a weight of at least 0 and below 1, such as 0.9".to_owned())
}

/// A figure's size in points.
#[derive(Clone, Copy)]
pub struct Size {
    pub width: f64,
    pub height: f64,
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Size, String> {
        let unit = UNITS.iter().find(|(name, _)| text.ends_with(name));
        let (name, points) = *unit.unwrap_or(&UNITS[0]);
        let numbers = text.replace(name, "");
        let length = |number: &str, least_inches: f64| {
            let length = number.trim().parse::<f64>().ok()? * points;
            (least_inches..=50.0)
                .contains(&(length / POINTS_PER_INCH))
                .then_some(length)
        };
        let size = numbers.split_once(['x', '×']).and_then(|(width, height)| {
            Some(Size {
                width: length(width, 2.0)?,
                height: length(height, 1.5)?,
            })
        });
        size.ok_or_else(|| {
            "write it as 3.25x2.4in, 12x8cm or 800x500px, from 2x1.5in up to 50x50in".to_owned()
        })
    }
}
