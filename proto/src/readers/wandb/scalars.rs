//! The types of a sweep file's values. `wandb sweep` reads the file with PyYAML, which follows YAML 1.1.
//!
//! A worker infers a parameter's type from its text. So a value that only YAML 1.1 understands, such as
//! `yes` or `10_000`, is respelt here, and every worker then reads it correctly.

use std::sync::LazyLock;

use regex::Regex;

use crate::readers::document::{Node, Value};

/// What an unquoted value means.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Bool(bool),
    /// In a spelling that JSON allows.
    Number(String),
    /// As Python prints it: `inf`, `-inf` or `nan`.
    NonFinite(&'static str),
    Text,
}

/// PyYAML leaves `1e-4` a string, but W&B's server parses the file again and makes it a number.
#[allow(clippy::expect_used, reason = "the pattern is a constant")]
static DECIMAL: LazyLock<Regex> = LazyLock::new(|| {
    let with_point = r"([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?";
    Regex::new(&format!("^({with_point}|[1-9][0-9]*[eE][-+]?[0-9]+)$"))
        .expect("the pattern is valid")
});

impl Scalar {
    /// The meaning of a node. Quoted text, a list and a mapping are all `Text`.
    pub fn of(node: &Node) -> Scalar {
        let Value::Text {
            text,
            quoted: false,
        } = &node.value
        else {
            return Scalar::Text;
        };
        let lower = text.to_lowercase();
        let is_capitalised = text
            .get(1..)
            .is_some_and(|rest| rest == rest.to_lowercase());
        let has_usual_case = is_capitalised || *text == text.to_uppercase();
        match lower.as_str() {
            "" | "~" | "null" if has_usual_case => Scalar::Null,
            "true" | "yes" | "on" if has_usual_case => Scalar::Bool(true),
            "false" | "no" | "off" if has_usual_case => Scalar::Bool(false),
            ".inf" | "+.inf" => Scalar::NonFinite("inf"),
            "-.inf" => Scalar::NonFinite("-inf"),
            ".nan" => Scalar::NonFinite("nan"),
            _ => number(text).map_or(Scalar::Text, Scalar::Number),
        }
    }
}

/// `node` with every value in it spelt as in JSON, and quoted if it is text.
pub fn respelt(node: &Node) -> Node {
    let mut root = node.clone();
    let mut open = vec![&mut root];
    while let Some(node) = open.pop() {
        let scalar = Scalar::of(node);
        match (&mut node.value, scalar) {
            (Value::List(items), _) => open.extend(items),
            (Value::Map(fields), _) => open.extend(fields.iter_mut().map(|field| &mut field.node)),
            (Value::Text { text, .. }, Scalar::Null) => *text = "null".to_owned(),
            (Value::Text { text, .. }, Scalar::Bool(value)) => *text = value.to_string(),
            (Value::Text { text, .. }, Scalar::Number(number)) => *text = number,
            (Value::Text { text, .. }, Scalar::NonFinite(name)) => *text = name.to_owned(),
            (Value::Text { quoted, .. }, Scalar::Text) => *quoted = true,
        }
    }
    root
}

fn number(text: &str) -> Option<String> {
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if let Some(whole) = whole_number(unsigned) {
        return Some(format!("{sign}{whole}"));
    }
    if let Some((sixties, fraction)) = unsigned
        .split_once('.')
        .filter(|(before, _)| before.contains(':'))
    {
        return number(&format!("{sign}{}.{fraction}", base_sixty(sixties)?));
    }
    if !DECIMAL.is_match(unsigned) {
        return None;
    }
    let plain = format!("{sign}{}", unsigned.replace('_', ""));
    let value = plain
        .parse::<f64>()
        .ok()
        .filter(|value| value.is_finite())?;
    let is_json = serde_json::from_str::<serde_json::Number>(&plain).is_ok();
    Some(if is_json { plain } else { format!("{value:?}") })
}

/// Decimal, binary, hexadecimal, octal (with a leading zero), or base sixty (as in `1:30`).
fn whole_number(text: &str) -> Option<u128> {
    if !text.starts_with(|first: char| first.is_ascii_digit()) || text.contains('+') {
        return None;
    }
    if text.contains(':') {
        return base_sixty(text).filter(|_| !text.starts_with('0'));
    }
    let (digits, radix) = match text.get(..2) {
        Some("0b") => (&text[2..], 2),
        Some("0x") => (&text[2..], 16),
        _ if text.starts_with('0') => (text, 8),
        _ => (text, 10),
    };
    u128::from_str_radix(&digits.replace('_', ""), radix).ok()
}

fn base_sixty(text: &str) -> Option<u128> {
    let mut parts = text.split(':');
    let first: u128 = parts.next()?.replace('_', "").parse().ok()?;
    parts.try_fold(first, |total, part| {
        let digit = part
            .parse::<u128>()
            .ok()
            .filter(|&digit| digit < 60 && part.len() <= 2)?;
        total.checked_mul(60)?.checked_add(digit)
    })
}
