//! Fills in the `{{name}}`s of commands and settings.
//!
//! A value is never put into shell code. The script gets a reference to an environment variable,
//! quoted to suit the place where it stands, so the shell reads the value only as text.

use super::{Command, Params};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    Name(&'a str),
}

/// Whether `text` may be a parameter's name, and so stand between double braces.
pub fn is_key(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || "_-.+~/@".contains(letter);
    !text.is_empty() && !text.starts_with('.') && text.chars().all(is_allowed)
}

/// Braces around anything but a key are text, and `{{!name}}` is the text `{{name}}`.
fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(open) = text.find("{{") {
        let inner = text[open + 2..]
            .split_once("}}")
            .map_or("", |(inner, _)| inner);
        let taken = if is_key(inner.trim()) {
            pieces.extend([Piece::Text(&text[..open]), Piece::Name(inner.trim())]);
            open + inner.len() + 4
        } else if inner
            .strip_prefix('!')
            .is_some_and(|name| is_key(name.trim()))
        {
            pieces.push(Piece::Text(&text[..open + 2]));
            open + 3
        } else {
            pieces.push(Piece::Text(&text[..=open]));
            open + 1
        };
        text = &text[taken..];
    }
    pieces.push(Piece::Text(text));
    pieces
}

/// The parameters that `text` refers to.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|piece| {
        if let Piece::Name(name) = piece {
            Some(name)
        } else {
            None
        }
    })
}

/// `text` with each name replaced by what `escape` makes of its value. A key that the cell lacks is empty.
pub fn fill(text: &str, params: &Params, escape: impl Fn(&str) -> String) -> String {
    let filled = pieces(text).into_iter().map(|piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Name(name) => escape(params.get(name).map_or("", String::as_str)),
    });
    filled.collect()
}

/// `text`, written so that its names stay text.
pub fn escape(text: &str) -> String {
    let is_name = |rest: &str| {
        rest.split_once("}}")
            .is_some_and(|(inner, _)| is_key(inner.trim()))
    };
    let mut escaped = String::with_capacity(text.len());
    for (at, letter) in text.char_indices() {
        if text[..at].ends_with("{{") && is_name(&text[at..]) {
            escaped.push('!');
        }
        escaped.push(letter);
    }
    escaped
}

/// A command that is ready to be executed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rendered {
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The variables that its script refers to.
    pub env: Vec<(String, String)>,
    /// The keys that the shell would compute with, whose values must therefore be whole numbers.
    pub arithmetic: Vec<String>,
}

/// Fills a cell's parameters into a command. Errors are `cause: remedy`.
pub fn render(command: &Command, params: &Params) -> Result<Rendered, String> {
    let (words, script) = match command {
        Command::Shell(script) => (vec!["sh", "-c", script], Some(2)),
        Command::Exec(words) => (
            words.iter().map(String::as_str).collect(),
            script_position(words),
        ),
    };
    let mut rendered = Rendered::default();
    for (position, word) in words.into_iter().enumerate() {
        let word = if Some(position) == script {
            Script::default().render(word, params, &mut rendered)?
        } else {
            fill(word, params, str::to_owned)
        };
        rendered.argv.push(word);
    }
    Ok(rendered)
}

/// Where the script stands in a list such as `[bash, -ec, SCRIPT]`.
pub(super) fn script_position(words: &[String]) -> Option<usize> {
    let shell = words.iter().position(|word| super::shell::is_shell(word))?;
    let is_option = |word: &&String| word.starts_with('-') || *word == "pipefail";
    let options = words[shell + 1..].iter().take_while(is_option);
    let has_c = options
        .clone()
        .any(|option| !option.starts_with("--") && option.contains('c'));
    has_c.then(|| shell + 1 + options.count())
}

/// The syntax of a script: each byte that is quoted, escaped or in a here-document becomes `_`, and
/// each byte of a comment a space. A position in the result is the same position in `script`.
pub(super) fn syntax_of(script: &str) -> String {
    let mut reader = Script::default();
    let mut syntax = String::with_capacity(script.len());
    while let Some(letter) = script[syntax.len()..].chars().next() {
        let rest = &script[syntax.len()..];
        let was_escaped = std::mem::take(&mut reader.escaped);
        let length = if was_escaped {
            letter.len_utf8()
        } else {
            reader.step(letter, rest)
        };
        reader.out.push_str(&rest[..length]);
        match reader.open.last() {
            Some(Context::Comment) => syntax.push_str(&" ".repeat(length)),
            None | Some(Context::Parentheses) if !was_escaped => syntax.push_str(&rest[..length]),
            _ => syntax.push_str(&"_".repeat(length)),
        }
    }
    syntax
}

/// The environment variable that carries a parameter. A name that a variable cannot have is replaced
/// by its `position` among the script's parameters.
fn variable_for(name: &str, position: usize) -> String {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain {
        format!("MUSTER_PARAM_{name}")
    } else {
        format!("MUSTER_PARAM_{position}")
    }
}

/// What the shell is in the middle of.
#[derive(Clone, Debug, PartialEq)]
enum Context {
    Parentheses,
    Backticks,
    Single,
    Double,
    Comment,
    /// With the number of parentheses that are open.
    Arithmetic(u32),
    HereDocument {
        end: String,
        quoted: bool,
    },
}

/// Follows a script's quoting just far enough to know how to quote a reference.
#[derive(Default)]
struct Script {
    out: String,
    open: Vec<Context>,
    /// Here-documents that begin after this line.
    announced: Vec<Context>,
    escaped: bool,
}

impl Script {
    fn render(
        mut self,
        script: &str,
        params: &Params,
        rendered: &mut Rendered,
    ) -> Result<String, String> {
        let mut names: Vec<&str> = Vec::new();
        for piece in pieces(script) {
            let name = match piece {
                Piece::Text(text) => {
                    self.read(text);
                    continue;
                }
                Piece::Name(name) => name,
            };
            let known = names.iter().position(|known| *known == name);
            let at = known.unwrap_or(names.len());
            if known.is_none() {
                let value = params.get(name).cloned().unwrap_or_default();
                rendered.env.push((variable_for(name, at), value));
                names.push(name);
            }
            if let Some(Context::Arithmetic(_)) = self.open.last() {
                rendered.arithmetic.push(name.to_owned());
            }
            self.refer(name, &rendered.env[at].0)?;
        }
        Ok(self.out)
    }

    fn refer(&mut self, name: &str, variable: &str) -> Result<(), String> {
        // A backslash or a dollar sign just before the name is text, and must not join the reference.
        if std::mem::take(&mut self.escaped) {
            self.out.push('\\');
        } else if self.out.ends_with('$')
            && !self.out.ends_with("\\$")
            && self.open.last() != Some(&Context::Single)
        {
            self.out.insert(self.out.len() - 1, '\\');
        }
        let (before, after) = match self.open.last() {
            Some(Context::HereDocument { end, quoted: true }) => {
                return Err(format!(
                    "{{{{{name}}}}} stands in a quoted here-document, where the shell expands nothing: \
                     write <<{end} without quotes, or pass the value as an argument"
                ));
            }
            Some(Context::Single) => ("'\"", "\"'"),
            None | Some(Context::Parentheses | Context::Backticks) => ("\"", "\""),
            Some(_) => ("", ""),
        };
        self.out
            .push_str(&format!("{before}${{{variable}}}{after}"));
        Ok(())
    }

    fn read(&mut self, mut text: &str) {
        while let Some(letter) = text.chars().next() {
            let length = if std::mem::take(&mut self.escaped) {
                letter.len_utf8()
            } else {
                self.step(letter, text)
            };
            self.out.push_str(&text[..length]);
            text = &text[length..];
        }
    }

    /// Takes in what begins with `letter`, and returns its length.
    fn step(&mut self, letter: char, text: &str) -> usize {
        use Context::*;
        let at_word_start = self
            .out
            .chars()
            .last()
            .is_none_or(|last| last.is_whitespace() || ";&|(".contains(last));
        let line = self
            .out
            .rsplit('\n')
            .next()
            .unwrap_or_default()
            .trim_start_matches('\t');
        match (self.open.last_mut(), letter) {
            (Some(HereDocument { end, .. }), '\n') if line == end => drop(self.open.pop()),
            (Some(Comment), '\n') => {
                self.open.pop();
                return 0;
            }
            (Some(Single), '\'') | (Some(Double), '"') | (Some(Backticks), '`') => {
                drop(self.open.pop())
            }
            (Some(Parentheses | Arithmetic(1)), ')') => drop(self.open.pop()),
            (Some(Single | Comment | HereDocument { quoted: true, .. }), _) => {}
            (_, '\\') => self.escaped = true,
            (_, '`') => self.open.push(Backticks),
            (_, '$') if text.starts_with("$((") => return self.enter(Arithmetic(2), 3),
            (_, '$') if text.starts_with("$(") => return self.enter(Parentheses, 2),
            (Some(Arithmetic(depth)), '(') => *depth += 1,
            (Some(Arithmetic(depth)), ')') => *depth -= 1,
            (Some(Double | HereDocument { .. } | Arithmetic(_)), _) => {}
            (_, '\'') => self.open.push(Single),
            (_, '"') => self.open.push(Double),
            (_, '(') if text.starts_with("((") => return self.enter(Arithmetic(2), 2),
            (_, '(') => self.open.push(Parentheses),
            (_, '#') if at_word_start => self.open.push(Comment),
            (_, '<') if text.starts_with("<<<") => return 3,
            (_, '<') if text.starts_with("<<") => return self.announce(text),
            (_, '\n') => self.open.extend(self.announced.drain(..).rev()),
            _ => {}
        }
        letter.len_utf8()
    }

    fn enter(&mut self, context: Context, length: usize) -> usize {
        self.open.push(context);
        length
    }

    /// Reads `<<WORD`, and returns its length.
    fn announce(&mut self, text: &str) -> usize {
        let rest = text[2..].trim_start_matches(['-', ' ', '\t']);
        let word = rest
            .split(|letter: char| letter.is_whitespace() || ";&|<>()".contains(letter))
            .next()
            .unwrap_or("");
        let end = word.replace(['\'', '"', '\\'], "");
        self.announced.push(Context::HereDocument {
            quoted: end != word,
            end,
        });
        text.len() - rest.len() + word.len()
    }
}
