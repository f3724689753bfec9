//! Writes a table as a LaTeX `tabular`, which needs no package and takes the rules of booktabs if that is loaded.

use super::plain;

const RULES_WITHOUT_BOOKTABS: &str = r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}%";

/// Signs that are common in the names of metrics, and that pdfLaTeX does not take as text.
#[rustfmt::skip]
const MATH_SIGNS: [(char, &str); 41] = [
    ('α', "alpha"), ('β', "beta"), ('γ', "gamma"), ('δ', "delta"), ('ε', "varepsilon"), ('ζ', "zeta"),
    ('η', "eta"), ('θ', "theta"), ('ι', "iota"), ('κ', "kappa"), ('λ', "lambda"), ('μ', "mu"),
    ('ν', "nu"), ('ξ', "xi"), ('π', "pi"), ('ρ', "rho"), ('σ', "sigma"), ('τ', "tau"),
    ('υ', "upsilon"), ('φ', "phi"), ('χ', "chi"), ('ψ', "psi"), ('ω', "omega"), ('Γ', "Gamma"),
    ('Δ', "Delta"), ('Θ', "Theta"), ('Λ', "Lambda"), ('Ξ', "Xi"), ('Π', "Pi"), ('Σ', "Sigma"),
    ('Φ', "Phi"), ('Ψ', "Psi"), ('Ω', "Omega"), ('±', "pm"), ('≤', "leq"), ('≥', "geq"),
    ('≈', "approx"), ('∞', "infty"), ('↑', "uparrow"), ('↓', "downarrow"), ('→', "rightarrow"),
];

/// Returns the table. A column of numbers is set as mathematics, and aligned to the right.
pub fn tabular(header: &[String], rows: &[Vec<String>]) -> String {
    let is_numeric: Vec<bool> = (0..header.len())
        .map(|at| rows.iter().all(|row| as_math(&row[at]).is_some()))
        .collect();
    let alignment: String = is_numeric
        .iter()
        .map(|&it| if it { 'r' } else { 'l' })
        .collect();
    let headings: Vec<String> = header.iter().map(|name| escape(name)).collect();
    let mut lines = vec![
        RULES_WITHOUT_BOOKTABS.to_owned(),
        format!(r"\begin{{tabular}}{{{alignment}}}"),
        r"\toprule".to_owned(),
        headings.join(" & ") + r" \\",
        r"\midrule".to_owned(),
    ];
    for row in rows {
        let cells = row
            .iter()
            .zip(&is_numeric)
            .map(|(cell, &is_numeric)| match as_math(cell) {
                Some(math) if is_numeric && !math.is_empty() => format!("${math}$"),
                _ => escape(cell),
            });
        lines.push(Vec::from_iter(cells).join(" & ") + r" \\");
    }
    lines.push("\\bottomrule\n\\end{tabular}\n".to_owned());
    lines.join("\n")
}

/// Returns a number, a `mean ± std` or an `[low, high]` as mathematics. Other text is not.
fn as_math(cell: &str) -> Option<String> {
    if cell.is_empty() {
        return Some(String::new());
    }
    if let Some((mean, std)) = cell.split_once(" ± ") {
        return Some(format!(r"{} \pm {}", number(mean)?, number(std)?));
    }
    if let Some(ends) = cell.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
        let (low, high) = ends.split_once(", ")?;
        return Some(format!("[{}, {}]", number(low)?, number(high)?));
    }
    number(cell)
}

fn number(text: &str) -> Option<String> {
    let value: f64 = text.parse().ok()?;
    match (text, text.split_once(['e', 'E'])) {
        ("nan", _) => Some(r"\mathrm{nan}".to_owned()),
        ("inf" | "-inf", _) => Some(text.replace("inf", r"\infty")),
        _ if !value.is_finite() => None,
        (_, None) => Some(text.to_owned()),
        (_, Some((digits, exponent))) => {
            // A hash such as `123456e7` only looks like a number.
            let is_scientific = digits.parse::<f64>().ok()?.abs() < 10.0;
            let exponent: i32 = exponent.parse().ok()?;
            is_scientific.then(|| format!(r"{digits} \times 10^{{{exponent}}}"))
        }
    }
}

/// Escapes text so that LaTeX prints it as it is.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in plain(text).chars() {
        match letter {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => escaped.extend(['\\', letter]),
            '\\' => escaped += r"\textbackslash{}",
            '~' => escaped += r"\textasciitilde{}",
            '^' => escaped += r"\textasciicircum{}",
            '<' => escaped += r"\textless{}",
            '>' => escaped += r"\textgreater{}",
            '|' => escaped += r"\textbar{}",
            '`' => escaped += r"\textasciigrave{}",
            '\'' => escaped += r"\textquotesingle{}",
            '"' => escaped += r"\texttt{\char34}",
            // At the start of a row, `\\` and the rules would take these for their options.
            '[' | '*' if escaped.trim().is_empty() => escaped.extend(['{', letter, '}']),
            // Two in a row would become one dash or one quotation mark.
            '-' | ',' if escaped.ends_with(letter) => escaped.extend(['{', '}', letter]),
            _ => match MATH_SIGNS.iter().find(|(sign, _)| *sign == letter) {
                Some((_, name)) => escaped += &format!(r"$\{name}$"),
                None => escaped.push(letter),
            },
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_mathematics_and_what_only_looks_like_one_is_not() {
        let math = |cell| as_math(cell).unwrap_or_else(|| "text".to_owned());
        assert_eq!(math("-3e-04"), r"-3 \times 10^{-4}");
        assert_eq!(math("0.91 ± 0.02"), r"0.91 \pm 0.02");
        assert_eq!(math("[-1, +2.5]"), "[-1, +2.5]");
        assert_eq!(math("-inf"), r"-\infty");
        for cell in ["123456e7", "1e999999", "infinity", "[a, b]", "1 ± $"] {
            assert_eq!(math(cell), "text", "{cell}");
        }
    }
}
