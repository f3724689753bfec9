//! Draws the curves of groups of cells as one SVG figure for a paper.
//!
//! The file has only paths and text with plain attributes, sized in points, so that any converter makes the same PDF of it.

mod axis;
mod curve;
mod frame;
mod groups;
mod legend;
mod mean;
mod options;
mod style;

use muster_engine::svg::{escape, label};
use muster_proto::Refusal;

pub use curve::Curve;
pub use groups::{GroupCurves, arrange};
pub use options::FigureOptions;

use axis::{Axis, Tick};
use frame::Frame;
use legend::Legend;
use mean::{Band, Stretch};
use style::{FONT_SIZE, INK, Style, fit};

/// The white room around everything.
const MARGIN: f64 = 4.0;
/// The room below the frame for the ticks' text and the axis's label.
const BELOW_FRAME: f64 = 32.0;
/// A figure grows if its legend would leave the frame less than this share of its height.
const LEAST_SHARE_OF_FRAME: f64 = 0.45;

/// One group, as it is drawn.
pub struct Line {
    /// Its entry in the legend, if it has one.
    label: Option<String>,
    style: Style,
    stretches: Vec<Stretch>,
    /// The last finite point of each of its curves that diverged.
    divergences: Vec<(f64, f64)>,
    /// How many curves it is the mean of.
    curves: usize,
    /// Whether those differ by seed alone.
    is_of_seeds: bool,
}

/// Returns what a reader must be told about the lines, beyond their names.
fn remarks(lines: &[Line], options: &FigureOptions) -> Vec<String> {
    let mut remarks = Vec::new();
    let fewest = lines.iter().map(|line| line.curves).min().unwrap_or(0);
    let most = lines.iter().map(|line| line.curves).max().unwrap_or(0);
    let noun = if lines.iter().all(|line| line.is_of_seeds) {
        "seeds"
    } else {
        "cells"
    };
    if most > 1 {
        let count = if fewest == most {
            most.to_string()
        } else {
            format!("{fewest}–{most}")
        };
        let band = match options.band {
            Band::Std => " ± std",
            Band::Sem => " ± standard error",
            Band::Ci95 => " and 95% interval",
            Band::Range => " and range",
            Band::None => "",
        };
        remarks.push(format!("mean{band} of {count} {noun}"));
    }
    if lines
        .iter()
        .flat_map(|line| &line.stretches)
        .any(|it| it.is_partial)
    {
        remarks.push(format!("dashed: fewer {noun}"));
    }
    if lines
        .iter()
        .any(|line| !line.divergences.is_empty() && !line.style.is_background)
    {
        remarks.push("×: diverged".to_owned());
    }
    if options.smooth > 0.0 {
        remarks.push(format!("smoothing {}", options.smooth));
    }
    remarks
}

fn axes(lines: &[Line], options: &FigureOptions) -> Result<(Axis, Axis), Refusal> {
    let treatment = options.treatment();
    let mut steps = Vec::new();
    let mut values = Vec::new();
    for line in lines {
        let points = line.stretches.iter().flat_map(|stretch| &stretch.points);
        for point in points.filter(|point| treatment.x_range.contains(point.step)) {
            steps.push(point.step);
            values.push(point.mean);
            if !line.style.is_background {
                // Near zero, a band's lower end would stretch a logarithmic axis without bound.
                let floor = if options.log_y {
                    point.mean / 3.0
                } else {
                    f64::MIN
                };
                values.extend([point.low.max(floor), point.high]);
            }
        }
    }
    if steps.is_empty() {
        return Err(Refusal::bad_input(
            "no point lies within --x-range",
            "widen it, or leave it out",
        ));
    }
    // A curve that begins at step 1 of many looks best on an axis that begins at 0.
    let last_step = steps.iter().copied().fold(0.0, f64::max);
    if steps.iter().any(|&step| step < last_step / 15.0) {
        steps.push(0.0);
    }
    let y_range = options.y_range.unwrap_or_default();
    Ok((
        Axis::covering(steps.into_iter(), treatment.x_scale, treatment.x_range, 0.0),
        Axis::covering(values.into_iter(), treatment.y_scale, y_range, 0.04),
    ))
}

fn widest(ticks: &[Tick]) -> f64 {
    ticks.iter().map(Tick::width).fold(0.0, f64::max)
}

/// Writes the title and the names of the axes.
fn draw_titles(frame: &Frame, metric: &str, options: &FigureOptions) -> String {
    let width = frame.right - frame.left;
    let centre = frame.left + width / 2.0;
    let centred = "text-anchor='middle'";
    let mut svg = label(
        centre,
        frame.bottom + 27.0,
        centred,
        &fit(&options.x_label, width),
    );
    let middle = (frame.top + frame.bottom) / 2.0;
    let y_label = fit(options.y_label.as_deref().unwrap_or(metric), 2.0 * middle);
    let turned = format!("{centred} transform='rotate(-90)'");
    svg += &label(-middle, MARGIN + 7.0, &turned, &y_label);
    if let Some(title) = &options.title {
        let larger = format!("{centred} font-size='{}'", FONT_SIZE + 1.0);
        svg += &label(centre, MARGIN + 9.0, &larger, &fit(title, width / 1.1));
    }
    svg
}

/// Returns the figure as an SVG document.
pub fn draw(lines: &[Line], metric: &str, options: &FigureOptions) -> Result<String, Refusal> {
    let (width, wanted_height) = (options.size.width, options.size.height);
    let entries = lines
        .iter()
        .filter_map(|line| Some((line.label.clone()?, line.style.clone())));
    let remarks = if options.no_caption {
        Vec::new()
    } else {
        remarks(lines, options)
    };
    let legend = Legend::new(entries.collect(), &remarks, width - 2.0 * MARGIN);
    let top = MARGIN + if options.title.is_some() { 17.0 } else { 4.0 };
    let around_frame = top + BELOW_FRAME + legend.height() + MARGIN;
    let height = wanted_height.max(around_frame + wanted_height * LEAST_SHARE_OF_FRAME);
    let frame_height = height - around_frame;

    let (x_axis, y_axis) = axes(lines, options)?;
    let y_ticks = y_axis.ticks((frame_height / 20.0).clamp(4.0, 9.0), 0.0);
    let left = MARGIN + 19.0 + widest(&y_ticks);
    let tick_room = widest(&x_axis.ticks(8.0, 1.0)) + 14.0;
    let x_ticks = x_axis.ticks(((width - left) / tick_room).clamp(3.0, 9.0), 1.0);
    let frame = Frame {
        x_axis,
        y_axis,
        left,
        right: width - MARGIN - widest(&x_ticks) / 2.0,
        top,
        bottom: top + frame_height,
    };
    let opening = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width:.1}pt' height='{height:.1}pt' viewBox='0 0 {width:.1} {height:.1}' \
         font-family='Helvetica, Arial, sans-serif' font-size='{FONT_SIZE}' fill='{INK}'>\n\
         <title>{}</title>\n<rect width='{width:.1}' height='{height:.1}' fill='white'/>\n",
        escape(options.title.as_deref().unwrap_or(metric))
    );
    let parts = [
        opening,
        frame.draw_axes(&x_ticks, &y_ticks),
        frame.draw_lines(lines),
        draw_titles(&frame, metric, options),
        legend.draw(width / 2.0, frame.bottom + BELOW_FRAME),
    ];
    Ok(parts.concat() + "</svg>\n")
}
