//! Reads another tool's log of experiments, such as `results.tsv` or `ar.jsonl`, as lessons for a campaign. The
//! scores in such a log never count as measurements.

use serde_json::Value;

use crate::util::text;

fn lesson(status: &str, description: &str, metric: &str, score: Option<f64>) -> String {
    let score = score
        .filter(|_| status != "crash")
        .map_or(String::new(), |score| format!(", {metric} {score}"));
    text::clip(&format!("{} ({status}{score})", description.trim()), 400)
}

fn from_json_lines(lines: &[(usize, &str)]) -> Result<Vec<String>, String> {
    let mut metric = "score".to_owned();
    let mut lessons = Vec::new();
    for (number, line) in lines {
        let row: Value = serde_json::from_str(line)
            .map_err(|error| format!("line {number} is not JSON ({error})"))?;
        let text = |keys: &[&str]| keys.iter().find_map(|key| row.pointer(key)?.as_str());
        match (
            text(&["/config/metric", "/metricName", "/metric_name"]),
            text(&["/status"]),
        ) {
            (Some(name), None) => metric = name.to_owned(),
            (_, Some("stopped")) => {}
            (_, Some(status)) => lessons.push(lesson(
                status,
                text(&["/note", "/description"]).unwrap_or("no description"),
                &metric,
                row["metric"].as_f64(),
            )),
            (None, None) if row["type"].is_string() => {}
            (None, None) => {
                return Err(format!(
                    "line {number} is neither a header nor a run with a `status`"
                ));
            }
        }
    }
    Ok(lessons)
}

/// A score of 0 stands for none.
fn from_tsv(lines: &[(usize, &str)]) -> Result<Vec<String>, String> {
    fn cells(line: &str) -> Vec<&str> {
        line.splitn(5, '\t')
            .map(|cell| cell.trim().trim_matches('"'))
            .collect()
    }
    let header = cells(lines.first().ok_or("it is empty")?.1);
    if header.len() < 5
        || [(0, "commit"), (3, "status"), (4, "description")]
            .iter()
            .any(|(at, name)| !header[*at].eq_ignore_ascii_case(name))
    {
        return Err("its first line is not `commit`, a metric, `memory_gb`, `status` and `description`, with tabs between them".to_owned());
    }
    let row = |(number, line): &(usize, &str)| match cells(line)[..] {
        [_, score, _, status, ref description @ ..] => match score.parse::<f64>() {
            Err(_) if !score.is_empty() => Err(format!("line {number}: `{score}` is not a number")),
            score => Ok(lesson(
                &status.to_lowercase(),
                &description.concat(),
                header[1],
                score.ok().filter(|it| *it != 0.0 && it.is_finite()),
            )),
        },
        _ => Err(format!("line {number} does not have five columns")),
    };
    lines[1..].iter().map(row).collect()
}

/// Reads one lesson for each experiment in a log, oldest first. The log is karpathy's
/// `results.tsv`, ar's `ar.jsonl`, or pi-autoresearch's.
pub fn read(bytes: &[u8]) -> Result<Vec<String>, String> {
    let text = str::from_utf8(bytes)
        .map_err(|_| "it is not UTF-8 text")?
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n");
    let lines: Vec<_> = (1..)
        .zip(text.split(['\n', '\r']))
        .filter(|(_, line)| !line.trim().is_empty())
        .collect();
    if text.trim_start().starts_with('{') {
        from_json_lines(&lines)
    } else {
        from_tsv(&lines)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_tools_log_gives_lessons_and_a_crash_has_no_score() {
        let tsv = "commit\tval_bpb\tmemory_gb\tstatus\tdescription\r\na\t0.99\t44.0\tkeep\twider\r\nb\t0.000000\t0.0\tcrash\tdeeper\r\n";
        let ar = r#"{"segment":0,"config":{"metric":"val_bpb"}}
            {"run":1,"metric":0.99,"status":"keep","note":"wider"}
            {"run":2,"metric":null,"status":"crash","note":"deeper"}
            {"run":3,"status":"stopped","reason":"budget"}"#;
        let pi = r#"{"type":"config","metricName":"val_bpb"}
            {"run":1,"metric":0.99,"status":"keep","description":"wider"}
            {"run":2,"metric":0,"status":"crash","description":"deeper"}"#;
        for log in [tsv, ar, pi] {
            assert_eq!(
                super::read(log.as_bytes()).unwrap(),
                ["wider (keep, val_bpb 0.99)", "deeper (crash)"]
            );
        }
        assert!(
            super::read(tsv.replace('\t', ",").as_bytes())
                .unwrap_err()
                .contains("tabs")
        );
    }
}
