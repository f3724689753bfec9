//! Takes over the terminal, draws lines on it, and gives it back as it was.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::tables::Line;
use crate::show::plain;

/// Switches to the alternate screen, hides the cursor, and turns off the wrapping of lines.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const ERASE_LINE: &str = "\x1b[2K";
const BOLD: &str = "\x1b[1m";
const INVERSE: &str = "\x1b[7m";
const NORMAL: &str = "\x1b[0m";
/// The columns and the rows of a terminal that does not know its size.
const DEFAULT_SIZE: (usize, usize) = (80, 24);

/// The terminal, for as long as `muster top` has it.
pub struct Screen {
    /// The keyboard's settings from before. They are absent if standard input is no terminal.
    keyboard: Option<Termios>,
    first_line: usize,
}

impl Screen {
    /// Has keys delivered at once and without an echo. Ctrl-C and Ctrl-Z still send their signals.
    pub fn open() -> io::Result<Screen> {
        let mut screen = Screen {
            keyboard: None,
            first_line: 0,
        };
        if io::stdin().is_terminal() {
            let mut settings = termios::tcgetattr(io::stdin())?;
            screen.keyboard = Some(settings.clone());
            settings.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            settings.special_codes[SpecialCodeIndex::VMIN] = 1;
            settings.special_codes[SpecialCodeIndex::VTIME] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &settings)?;
        }
        write_all(ENTER)?;
        Ok(screen)
    }

    /// Moves the view down by this many lines.
    pub fn scroll(&mut self, lines: isize) {
        self.first_line = self.first_line.saturating_add_signed(lines);
    }

    /// Draws those of `lines` that fit, and `status` in the last row.
    pub fn draw(&mut self, lines: &[Line], status: &str) -> io::Result<()> {
        let (columns, rows) = size()?;
        let room = rows - 1;
        self.first_line = self.first_line.min(lines.len().saturating_sub(room));
        let mut frame = String::new();
        let mut put = |row: usize, style: &str, text: &str| {
            let text = plain(text);
            let text = console::truncate_str(&text, columns, "…");
            frame += &format!("\x1b[{};1H{ERASE_LINE}{style}{text}{NORMAL}", row + 1);
        };
        for row in 0..room {
            match lines.get(self.first_line + row) {
                Some(line) if line.is_heading => put(row, BOLD, &line.text),
                Some(line) => put(row, "", &line.text),
                None => put(row, "", ""),
            }
        }
        let scrolling = if lines.len() > room {
            let last = self.first_line + room;
            format!("  ↑↓ scroll ({last}/{})", lines.len())
        } else {
            String::new()
        };
        put(room, INVERSE, &format!("q quits{scrolling}  {status}"));
        write_all(&frame)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        write_all(LEAVE).ok();
        if let Some(settings) = &self.keyboard {
            termios::tcsetattr(io::stdin(), OptionalActions::Now, settings).ok();
        }
    }
}

/// Returns the terminal's columns and rows.
fn size() -> io::Result<(usize, usize)> {
    let size = termios::tcgetwinsize(io::stdout())?;
    if size.ws_col == 0 || size.ws_row == 0 {
        return Ok(DEFAULT_SIZE);
    }
    Ok((size.ws_col.into(), size.ws_row.into()))
}

fn write_all(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
