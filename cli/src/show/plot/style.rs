//! The colours and markers that tell groups apart, and the room that text takes.

/// Okabe and Ito's colours, which people with any common colour blindness can tell apart. Their yellow is too pale for a line.
const PALETTE: [&str; 7] = [
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000",
];
/// Evenly spaced colours of the viridis scale, without its palest end.
const RAMP: [[f64; 3]; 8] = [
    [68.0, 1.0, 84.0],
    [71.0, 45.0, 123.0],
    [59.0, 82.0, 139.0],
    [44.0, 114.0, 142.0],
    [33.0, 145.0, 140.0],
    [40.0, 174.0, 128.0],
    [94.0, 201.0, 98.0],
    [173.0, 220.0, 48.0],
];
/// A circle, a square, a triangle, a diamond and a triangle on its point, as paths from their centres.
/// Their number shares no factor with that of the colours, so each pair comes once.
const MARKERS: [&str; 5] = [
    "m-2.1 0a2.1 2.1 0 1 0 4.2 0a2.1 2.1 0 1 0-4.2 0z",
    "m-1.9-1.9h3.8v3.8h-3.8z",
    "m0-2.8l2.5 4.4h-5z",
    "m0-2.7l2.7 2.7-2.7 2.7-2.7-2.7z",
    "m0 2.8l2.5-4.4h-5z",
];

pub const COLOURS: usize = PALETTE.len();
pub const FONT_SIZE: f64 = 9.0;
pub const INK: &str = "#222222";

/// How one group is drawn.
#[derive(Clone)]
pub struct Style {
    pub colour: String,
    /// The marker along its line, which also tells it apart in print without colour.
    marker: Option<&'static str>,
    /// Whether it is one of many that are drawn thin and grey, behind the others.
    pub is_background: bool,
}

impl Style {
    pub fn nth(position: usize) -> Style {
        Style {
            colour: PALETTE[position % PALETTE.len()].to_owned(),
            marker: Some(MARKERS[position % MARKERS.len()]),
            is_background: false,
        }
    }

    /// Returns the style at a position among `count` values that have an order.
    pub fn on_ramp(position: usize, count: usize) -> Style {
        let place = (position * (RAMP.len() - 1)) as f64 / (count - 1) as f64;
        let (from, to) = (RAMP[place.floor() as usize], RAMP[place.ceil() as usize]);
        let [red, green, blue] =
            [0, 1, 2].map(|it| (from[it] + (to[it] - from[it]) * place.fract()) as u8);
        Style {
            colour: format!("#{red:02x}{green:02x}{blue:02x}"),
            marker: None,
            is_background: false,
        }
    }

    pub fn background() -> Style {
        Style {
            colour: "#c4c4c4".to_owned(),
            marker: None,
            is_background: true,
        }
    }

    /// Returns the attributes of its line.
    pub fn stroke(&self) -> String {
        let width = if self.is_background { 0.5 } else { 1.2 };
        format!(
            "fill='none' stroke='{}' stroke-width='{width}'",
            self.colour
        )
    }

    /// Returns its marker at a point, if it has one.
    pub fn marker_at(&self, point: (f64, f64)) -> String {
        self.marker.map(|_| self.dot_at(point)).unwrap_or_default()
    }

    /// Returns its marker at a point, or a circle if it has none.
    pub fn dot_at(&self, (x, y): (f64, f64)) -> String {
        let shape = self.marker.unwrap_or(MARKERS[0]);
        format!("<path d='M{x:.2} {y:.2}{shape}' fill='{}'/>\n", self.colour)
    }
}

/// Estimates a text's width in Helvetica, erring on the wide side, since the reader's font is not known.
pub fn text_width(text: &str) -> f64 {
    let width = |letter: char| match letter {
        ' ' | '.' | ',' | ':' | ';' | '/' | 'i' | 'j' | 'l' | 't' | 'f' | 'r' | '-' | '(' | ')' => {
            0.34
        }
        'm' | 'w' | 'M' | 'W' | '%' | '@' => 0.92,
        'A'..='Z' | '&' => 0.73,
        '\u{2e80}'.. => 1.0,
        _ => 0.58,
    };
    text.chars().map(width).sum::<f64>() * FONT_SIZE
}

/// Shortens a text to a width, by taking out its middle.
pub fn fit(text: &str, width: f64) -> String {
    let letters: Vec<char> = text.chars().collect();
    let shortened = |kept: usize| {
        let (start, end) = (&letters[..kept], &letters[letters.len() - kept..]);
        format!("{}…{}", String::from_iter(start), String::from_iter(end))
    };
    if text_width(text) <= width {
        return text.to_owned();
    }
    let candidates = (0..letters.len() / 2).map(shortened);
    candidates
        .take_while(|it| text_width(it) <= width)
        .last()
        .unwrap_or_default()
}
