//! The legend. It stands below the axes, where it covers no curve, in as many columns as fit.

use muster_engine::svg::label;

use super::style::{FONT_SIZE, Style, fit, text_width};

const ROW_HEIGHT: f64 = 12.0;
const SAMPLE_WIDTH: f64 = 18.0;
/// The room of an entry beside its text: the sample of its line, and the gaps.
const ENTRY_PADDING: f64 = SAMPLE_WIDTH + 13.0;
const CAPTION_SCALE: f64 = 0.85;

pub struct Legend {
    /// The entries, row by row.
    entries: Vec<(String, Style)>,
    column_widths: Vec<f64>,
    /// The lines that say what the bands, the dashes and the crosses mean.
    caption: Vec<String>,
}

impl Legend {
    pub fn new(mut entries: Vec<(String, Style)>, remarks: &[String], width: f64) -> Legend {
        for (text, _) in &mut entries {
            *text = fit(text, width - ENTRY_PADDING);
        }
        let widths_of = |columns: usize| {
            let widest = |column: usize| {
                let texts = entries.iter().skip(column).step_by(columns);
                texts.map(|(text, _)| text_width(text)).fold(0.0, f64::max) + ENTRY_PADDING
            };
            Vec::from_iter((0..columns).map(widest))
        };
        // The fewest rows that fit, each as full as the others.
        let layouts = (1..=entries.len()).map(|rows| widths_of(entries.len().div_ceil(rows)));
        let mut fitting = layouts.filter(|widths| widths.iter().sum::<f64>() <= width);
        let column_widths = fitting.next().unwrap_or_else(|| vec![width]);
        Legend {
            entries,
            column_widths,
            caption: wrap(remarks, width / CAPTION_SCALE),
        }
    }

    fn rows(&self) -> usize {
        self.entries.len().div_ceil(self.column_widths.len())
    }

    pub fn height(&self) -> f64 {
        (self.rows() + self.caption.len()) as f64 * ROW_HEIGHT
    }

    pub fn draw(&self, centre: f64, top: f64) -> String {
        let left = centre - self.column_widths.iter().sum::<f64>() / 2.0 + 4.0;
        let middle_of = |row: usize| top + (row as f64 + 0.5) * ROW_HEIGHT;
        let mut svg = String::new();
        for (row, entries) in self.entries.chunks(self.column_widths.len()).enumerate() {
            let (mut x, y) = (left, middle_of(row));
            for ((text, style), width) in entries.iter().zip(&self.column_widths) {
                svg += &format!(
                    "<path d='M{x:.1} {y:.1}h{SAMPLE_WIDTH}' {}/>\n",
                    style.stroke()
                );
                svg += &style.marker_at((x + SAMPLE_WIDTH / 2.0, y));
                svg += &label(x + SAMPLE_WIDTH + 4.0, y + 3.0, "", text);
                x += width;
            }
        }
        let size = FONT_SIZE * CAPTION_SCALE;
        let small = format!("text-anchor='middle' font-size='{size:.1}' fill='#555555'");
        for (row, line) in self.caption.iter().enumerate() {
            svg += &label(centre, middle_of(self.rows() + row) + 3.0, &small, line);
        }
        svg
    }
}

/// Puts remarks on as few lines as fit, and breaks none.
fn wrap(remarks: &[String], width: f64) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for remark in remarks {
        match lines.last_mut() {
            Some(line) if text_width(&format!("{line}; {remark}")) <= width => {
                *line = format!("{line}; {remark}");
            }
            _ => lines.push(fit(remark, width)),
        }
    }
    lines
}
