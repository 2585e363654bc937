//! Makes each page of the manual a doctest. Every `async fn` in a snippet must also be fit for
//! `tokio::spawn`, since that is where users will put it.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=docs\ncargo::rerun-if-changed=README.md");
    let pages =
        fs::read_dir("docs")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let mut modules = String::new();
    for page in pages.iter().map(|page| &**page).chain([Path::new("README.md")]) {
        if page.extension().is_some_and(|extension| extension == "md") {
            let name = page.file_stem().unwrap().to_string_lossy().to_lowercase().replace('-', "_");
            let text = with_checks(&fs::read_to_string(page)?);
            writeln!(modules, "#[doc = {text:?}] mod {name} {{}}").unwrap();
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR").unwrap()).join("manual.rs"), modules)
}

fn with_checks(page: &str) -> String {
    let (mut text, mut checks) = (String::new(), String::new());
    for line in page.lines() {
        if line == "```" && !checks.is_empty() {
            text += "fn any<T>() -> T { unreachable!() } fn spawns(_: impl Future + Send) {}\n";
            writeln!(text, "fn checks() {{ {} }}", std::mem::take(&mut checks)).unwrap();
        }
        let function = line.strip_prefix("async fn ").and_then(|rest| rest.split_once('('));
        // One that is generic is checked through those that call it.
        if let Some((name, rest)) =
            function.filter(|(name, rest)| *name != "main" && !rest.contains("impl "))
        {
            write!(checks, "spawns({name}({}));", "any(),".repeat(rest.matches(": ").count()))
                .unwrap();
        }
        writeln!(text, "{line}").unwrap();
    }
    text
}
