//! The area between the axes: its grid and labels, and the lines and bands in it. All lengths are in points.

use muster_engine::svg::{escape, label, line};

use super::Line;
use super::axis::{Axis, Tick};
use super::mean::{Point, Stretch};
use super::style::{FONT_SIZE, INK, Style, text_width};

const GRID: &str = "#e6e6e6";
const MARKERS_ON_A_LINE: usize = 6;

pub struct Frame {
    pub x_axis: Axis,
    pub y_axis: Axis,
    pub left: f64,
    pub right: f64,
    pub top: f64,
    pub bottom: f64,
}

impl Tick {
    pub fn width(&self) -> f64 {
        text_width(&self.text) + text_width(&self.exponent) * 0.75
    }

    /// Writes its text with the share `anchor` of it to the left of `x`.
    fn draw(&self, x: f64, y: f64, anchor: f64) -> String {
        if self.exponent.is_empty() {
            let side = if anchor < 1.0 { "middle" } else { "end" };
            return label(x, y, &format!("text-anchor='{side}'"), &self.text);
        }
        // Converters disagree on how to anchor text that has a raised part, so it is placed by its start.
        let x = x - anchor * self.width();
        let size = FONT_SIZE * 0.75;
        format!(
            "<text x='{x:.1}' y='{y:.1}'>{}<tspan dy='-3.5' font-size='{size}'>{}</tspan></text>\n",
            escape(&self.text),
            escape(&self.exponent)
        )
    }
}

impl Frame {
    /// Returns where a point lies. One that is far outside is brought nearer, since PDF has no huge numbers.
    fn place(&self, step: f64, value: f64) -> (f64, f64) {
        let across = self.x_axis.share(step).clamp(-50.0, 50.0);
        let up = self.y_axis.share(value).clamp(-50.0, 50.0);
        (
            self.left + across * (self.right - self.left),
            self.bottom - up * (self.bottom - self.top),
        )
    }

    fn contains(&self, (x, y): (f64, f64)) -> bool {
        (self.left - 0.01..=self.right + 0.01).contains(&x)
            && (self.top - 0.01..=self.bottom + 0.01).contains(&y)
    }

    pub fn draw_axes(&self, x_ticks: &[Tick], y_ticks: &[Tick]) -> String {
        let Frame {
            left,
            right,
            top,
            bottom,
            ..
        } = *self;
        let length = |tick: &Tick| if tick.text.is_empty() { 1.8 } else { 3.5 };
        let mut svg = String::new();
        for tick in x_ticks {
            let (x, _) = self.place(tick.value, 1.0);
            svg += &line((x, bottom), (x, bottom + length(tick)), INK, 0.6);
            if !tick.text.is_empty() {
                svg += &line((x, top), (x, bottom), GRID, 0.5);
                svg += &tick.draw(x, bottom + 14.0, 0.5);
            }
        }
        for tick in y_ticks {
            let (_, y) = self.place(1.0, tick.value);
            svg += &line((left - length(tick), y), (left, y), INK, 0.6);
            if !tick.text.is_empty() {
                svg += &line((left, y), (right, y), GRID, 0.5);
                svg += &tick.draw(left - 6.0, y + 3.0, 1.0);
            }
        }
        svg + &format!(
            "<path d='M{left:.1} {top:.1}V{bottom:.1}H{right:.1}' fill='none' stroke='{INK}' stroke-width='0.6'/>\n"
        )
    }

    /// Draws all bands first, so that none tints another group's line.
    pub fn draw_lines(&self, lines: &[Line]) -> String {
        let Frame {
            left,
            right,
            top,
            bottom,
            ..
        } = *self;
        let mut svg = format!(
            "<clipPath id='frame'><path d='M{left:.1} {top:.1}H{right:.1}V{bottom:.1}H{left:.1}z'/></clipPath>\n\
             <g clip-path='url(#frame)' stroke-linejoin='round'>\n"
        );
        let (background, foreground): (Vec<&Line>, Vec<&Line>) =
            lines.iter().partition(|it| it.style.is_background);
        let draw_each = |lines: &[&Line], draw: fn(&Frame, &Stretch, &Style) -> String| {
            let of_line = |line: &&Line| {
                String::from_iter(line.stretches.iter().map(|it| draw(self, it, &line.style)))
            };
            String::from_iter(lines.iter().map(of_line))
        };
        svg += &draw_each(&background, Frame::draw_mean);
        svg += &draw_each(&foreground, Frame::draw_band);
        svg += &draw_each(&foreground, Frame::draw_mean);
        svg += "</g>\n";
        for (position, line) in foreground.iter().enumerate() {
            svg += &self.draw_markers(line, (position as f64 + 0.5) / foreground.len() as f64);
            svg += &self.draw_crosses(line);
        }
        svg
    }

    fn path(&self, points: impl Iterator<Item = (f64, f64)>) -> String {
        let places = points.map(|(step, value)| self.place(step, value));
        let pairs: Vec<String> = places.map(|(x, y)| format!("{x:.2} {y:.2}")).collect();
        format!("M{}", pairs.join("L"))
    }

    fn draw_band(&self, stretch: &Stretch, style: &Style) -> String {
        let points = &stretch.points;
        if points.iter().all(|point| point.low == point.high) {
            return String::new();
        }
        let upper = points.iter().map(|point| (point.step, point.high));
        let lower = points.iter().rev().map(|point| (point.step, point.low));
        let outline = self.path(upper.chain(lower));
        if points.len() == 1 {
            return format!("<path d='{outline}' {}/>\n", style.stroke());
        }
        format!(
            "<path class='band' d='{outline}z' fill='{}' fill-opacity='0.18'/>\n",
            style.colour
        )
    }

    fn draw_mean(&self, stretch: &Stretch, style: &Style) -> String {
        if let [point] = stretch.points[..] {
            return style.dot_at(self.place(point.step, point.mean));
        }
        let path = self.path(stretch.points.iter().map(|point| (point.step, point.mean)));
        let dashes = if stretch.is_partial {
            " stroke-dasharray='3 2'"
        } else {
            ""
        };
        format!(
            "<path class='mean' d='{path}' {}{dashes}/>\n",
            style.stroke()
        )
    }

    /// Marks a few of a line's points. `offset` shifts them, so that those of different lines do not cover each other.
    fn draw_markers(&self, line: &Line, offset: f64) -> String {
        let points = line.stretches.iter().flat_map(|stretch| &stretch.points);
        let place = |point: &Point| self.place(point.step, point.mean);
        let places: Vec<(f64, f64)> = points.map(place).filter(|it| self.contains(*it)).collect();
        let spacing = (self.right - self.left) / MARKERS_ON_A_LINE as f64;
        let nearest = |number: usize| {
            let distance = |place: &(f64, f64)| {
                (place.0 - self.left - (number as f64 + offset) * spacing).abs()
            };
            let near = places
                .iter()
                .copied()
                .filter(|it| distance(it) < spacing / 2.0);
            near.min_by(|a, b| distance(a).total_cmp(&distance(b)))
        };
        let marked = (0..MARKERS_ON_A_LINE).filter_map(nearest);
        marked.map(|place| line.style.marker_at(place)).collect()
    }

    /// Marks the last finite value of each curve that diverged, at the edge if it lies above or below the frame.
    fn draw_crosses(&self, line: &Line) -> String {
        let places = line
            .divergences
            .iter()
            .map(|&(step, value)| self.place(step, value));
        let visible = places
            .map(|(x, y)| (x, y.clamp(self.top, self.bottom)))
            .filter(|it| self.contains(*it));
        let cross = |(x, y)| {
            format!(
                "<path class='diverged' d='M{x:.2} {y:.2}m-3-3l6 6m0-6l-6 6' {}/>\n",
                line.style.stroke()
            )
        };
        visible.map(cross).collect()
    }
}
