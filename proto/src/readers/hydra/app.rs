//! Finds an app's configuration by reading its `@hydra.main(…)`, without running any of its code.

use super::command_line::CommandLine;
use super::values::Call;
use super::{Files, join, parent, pattern};

/// The remedy where the configuration is not found.
pub const HOW_TO_NAME_CONFIG: &str = "give the app --config-dir FOLDER and --config-name NAME";

/// Where an app looks for its configuration.
#[derive(Debug)]
pub struct App {
    /// Hydra's search path, as far as the command line and the source give it.
    pub folders: Vec<String>,
    /// The primary config, if the app has one.
    pub config_name: Option<String>,
}

/// An argument of the decorator.
enum Setting {
    Absent,
    Text(String),
    /// It is known only when the app runs.
    Computed,
}

impl App {
    /// Works out where the app looks for its configuration, or gives nothing if that cannot be
    /// told.
    pub fn find(line: &CommandLine, files: &dyn Files) -> Option<App> {
        let extra_folder = line
            .option(["--config-dir", "-cd"])
            .map(|folder| join("", &folder));
        let given_name = line.option(["--config-name", "-cn"]);
        let given_path = line.option(["--config-path", "-cp"]);
        let Some((path, source)) = decorated_source(line.program(), files) else {
            let absolute_path = given_path.filter(|path| path.starts_with('/'));
            let folders: Vec<String> = absolute_path.into_iter().chain(extra_folder).collect();
            return (!folders.is_empty() && given_name.is_some()).then_some(App {
                folders,
                config_name: given_name,
            });
        };
        let config_name =
            match given_name.map_or_else(|| setting(&source, "config_name", 1), Setting::Text) {
                Setting::Absent => None,
                Setting::Text(name) => Some(name),
                Setting::Computed => return None,
            };
        let folder = match given_path
            .map_or_else(|| setting(&source, "config_path", 0), Setting::Text)
        {
            Setting::Absent => Some(parent(&path).to_owned()),
            Setting::Text(folder) if folder.starts_with("pkg://") => search_folder(&folder, files),
            Setting::Text(folder) => Some(join(parent(&path), &folder)),
            Setting::Computed => config_name
                .as_ref()
                .and_then(|name| folder_named_in(&source, name, files)),
        };
        let folders: Vec<String> = folder.into_iter().chain(extra_folder).collect();
        (!folders.is_empty()).then_some(App {
            folders,
            config_name,
        })
    }
}

/// Whether the program is a Python script of a project that nowhere mentions Hydra. It may take
/// overrides in the same form, as OmegaConf does, but would not understand Hydra's own.
pub fn is_other_program(line: &CommandLine, files: &dyn Files) -> bool {
    let mentions_hydra = |path: &str| {
        files
            .read(path)
            .is_some_and(|source| source.contains("hydra"))
    };
    program_file(line.program(), files)
        .is_some_and(|path| path.ends_with(".py") && !mentions_hydra(&path))
        && !python_files(files).any(mentions_hydra)
}

/// The folder that an entry of `hydra.searchpath` names.
pub fn search_folder(entry: &str, files: &dyn Files) -> Option<String> {
    let Some(package) = entry.strip_prefix("pkg://") else {
        return Some(join("", entry.trim_start_matches("file://")));
    };
    let inner = format!("/{}/", package.replace('.', "/"));
    let folder_in = |path: &str| {
        let start = format!("/{path}").find(&inner)?;
        Some(path[..start + inner.len() - 2].to_owned())
    };
    files
        .paths()
        .into_iter()
        .filter_map(folder_in)
        .min_by_key(String::len)
}

/// The configs that the project's code puts into a config group, or into none, with `ConfigStore.store`.
pub fn stored_options(group: Option<&str>, files: &dyn Files) -> Vec<String> {
    let mut options = Vec::new();
    for source in python_files(files).filter_map(|path| files.read(path)) {
        if !source.contains("ConfigStore") {
            continue;
        }
        let code = without_comments(&source);
        for (start, opening) in code.match_indices(".store(") {
            let call = Call::of("store", until_closed(&code[start + opening.len()..]));
            if call.argument("group", 2).and_then(string_literal) == group {
                options.extend(
                    call.argument("name", 0)
                        .and_then(string_literal)
                        .map(str::to_owned),
                );
            }
        }
    }
    options
}

/// Whether the project's code stores a primary config of this name, and sets up no sweep that would be missed.
pub fn is_stored_without_a_sweep(name: &str, files: &dyn Files) -> bool {
    let sets_up_a_sweep =
        |source: String| source.contains("sweeper") || source.contains("MULTIRUN");
    stored_options(None, files)
        .iter()
        .any(|stored| stored == name)
        && !python_files(files)
            .filter_map(|path| files.read(path))
            .any(sets_up_a_sweep)
}

fn python_files(files: &dyn Files) -> impl Iterator<Item = &str> {
    files
        .paths()
        .into_iter()
        .filter(|path| path.ends_with(".py"))
}

/// The path and the code of the file that holds the app's decorator.
fn decorated_source(program: &str, files: &dyn Files) -> Option<(String, String)> {
    let if_decorated = |path: &str| {
        let code = without_comments(&files.read(path).filter(|source| source.contains("hydra"))?);
        decorator_arguments(&code)
            .is_some()
            .then(|| (path.to_owned(), code))
    };
    let path = program_file(program, files)?;
    if let Some(found) = if_decorated(&path) {
        return Some(found);
    }
    // The program only imports or starts the app, and so it names the app's file.
    let starter = files.read(&path)?;
    let words: Vec<&str> = starter
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .collect();
    let is_named = |path: &&str| words.contains(&file_name(path).trim_end_matches(".py"));
    only(
        python_files(files)
            .filter(is_named)
            .filter_map(if_decorated),
    )
}

/// The file behind a script, a module or a console script.
fn program_file(program: &str, files: &dyn Files) -> Option<String> {
    let path = join("", program);
    if files.read(&path).is_some() {
        return Some(path);
    }
    let module = console_script(program, files)
        .unwrap_or_else(|| program.to_owned())
        .replace('.', "/");
    let endings = [
        path,
        format!("{module}.py"),
        format!("{module}/__main__.py"),
        format!("{module}/__init__.py"),
    ];
    // The file may lie deeper, as in a project with a `src` folder.
    let shortest_with = |ending: &String| {
        let deeper = format!("/{ending}");
        let found = files
            .paths()
            .into_iter()
            .filter(|path| path == ending || path.ends_with(&deeper));
        found.min_by_key(|path| path.len()).map(str::to_owned)
    };
    endings
        .iter()
        .filter(|ending| ending.ends_with(".py"))
        .find_map(shortest_with)
}

/// The module of an entry point that the project declares as `name = "module:function"`.
fn console_script(program: &str, files: &dyn Files) -> Option<String> {
    let entry = pattern(r#"([\w.-]+)["']?\s*=\s*["']?([\w.]+):\w"#);
    let module_in = |text: String| {
        let found = entry
            .captures_iter(&text)
            .find(|found| &found[1] == file_name(program))?;
        Some(found[2].to_owned())
    };
    ["pyproject.toml", "setup.cfg", "setup.py"]
        .into_iter()
        .filter_map(|name| files.read(name))
        .find_map(module_in)
}

/// The text between the decorator's parentheses. NeMo's `hydra_runner` takes the same arguments.
fn decorator_arguments(code: &str) -> Option<&str> {
    let opening = pattern(r"(\bhydra[._]main|\bhydra_runner|@main)\(").find(code)?;
    Some(until_closed(&code[opening.end()..]))
}

fn setting(code: &str, name: &str, position: usize) -> Setting {
    let call = Call::of("main", decorator_arguments(code).unwrap_or_default());
    let unpacks_a_dictionary = call
        .positional
        .iter()
        .any(|argument| argument.starts_with("**"));
    let variable = match call.argument(name, position) {
        _ if unpacks_a_dictionary && call.named(name).is_none() => name,
        None | Some("None") => return Setting::Absent,
        Some(argument) => argument,
    };
    if let Some(text) = string_literal(variable) {
        return Setting::Text(text.to_owned());
    }
    // A constant, or an entry of a dictionary, whose whole value is one string.
    let assignment =
        pattern(r#"(?m)(\w+)["']?\s*(?::\s*str\s*=|[:=])\s*["']([^"'\n]*)["']\s*(?:[,})]|$)"#);
    let assigned = assignment
        .captures_iter(code)
        .find(|found| &found[1] == variable);
    assigned.map_or(Setting::Computed, |found| {
        Setting::Text(found[2].to_owned())
    })
}

/// For a path such as `str(ROOT / "conf")`: the one folder that holds the config and that the code names.
fn folder_named_in(code: &str, config_name: &str, files: &dyn Files) -> Option<String> {
    let ending = format!("/{}.yaml", config_name.trim_end_matches(".yaml"));
    let is_named = |folder: &&str| {
        ['"', '\'']
            .iter()
            .any(|quote| code.contains(&format!("{}{quote}", file_name(folder))))
    };
    let folders = files
        .paths()
        .into_iter()
        .filter_map(|path| path.strip_suffix(&ending));
    only(folders.filter(is_named)).map(str::to_owned)
}

fn string_literal(text: &str) -> Option<&str> {
    let inside = |quote: char| {
        text.strip_prefix(quote)?
            .strip_suffix(quote)
            .filter(|it| !it.contains(quote))
    };
    inside('"').or_else(|| inside('\''))
}

/// `text` up to the parenthesis that closes a call.
fn until_closed(text: &str) -> &str {
    let mut depth = 0;
    for (at, letter) in text.char_indices() {
        match letter {
            '(' => depth += 1,
            ')' if depth == 0 => return &text[..at],
            ')' => depth -= 1,
            _ => {}
        }
    }
    text
}

fn without_comments(source: &str) -> String {
    source
        .lines()
        .map(|line| line.split('#').next().unwrap_or_default())
        .collect::<Vec<_>>()
        .join("\n")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The item, if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.next().is_none().then_some(first)
}
