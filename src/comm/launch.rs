//! Works out from the environment how this process was started.

use crate::model::{Error, Result};

/// Each thread rank has a runtime of its own, so far more would only exhaust the machine.
const MOST_THREADS: usize = 1024;

/// Where the ranks of a job come from.
#[derive(Debug, PartialEq, Eq)]
pub enum Launch {
    /// This process is one rank. The launcher's `variable` says so, and perhaps how many there are.
    Launcher { variable: &'static str, size: Option<usize> },
    /// This process runs so many ranks, as threads.
    Threads(usize),
}

/// Reads the launchers' variables, and then `SYCLET_RANKS`, through `variable`.
pub fn launch(default: usize, variable: impl Fn(&str) -> Option<String>) -> Result<Launch> {
    let value = |name| variable(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
    let number = |name| value(name).and_then(|text| text.parse().ok());
    if let Some(variable) = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"].into_iter().find(|name| value(name).is_some()) {
        return Ok(Launch::Launcher { variable, size: number(variable) });
    }
    // A step of one task is often an interactive shell, whose children are not ranks.
    if let Some(tasks @ 2..) = number("SLURM_STEP_NUM_TASKS") {
        return Ok(Launch::Launcher { variable: "SLURM_STEP_NUM_TASKS", size: Some(tasks) });
    }
    if let Some(variable) = ["PMIX_RANK", "PMI_RANK"].into_iter().find(|name| value(name).is_some()) {
        return Ok(Launch::Launcher { variable, size: None });
    }
    let (source, text) = match value("SYCLET_RANKS") {
        Some(text) => ("SYCLET_RANKS", text),
        None => ("the number of ranks", default.to_string()),
    };
    match text.parse() {
        Ok(ranks @ 1..=MOST_THREADS) => Ok(Launch::Threads(ranks)),
        _ => Err(Error::usage(format_args!("{source} is {text:?}, but must be a number from 1 to {MOST_THREADS}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &[(&str, &str)]) -> Result<Launch> {
        launch(2, |name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn the_variable_overrides_the_default_unless_it_is_blank() {
        assert_eq!(with(&[("SYCLET_RANKS", " 4 ")]), Ok(Launch::Threads(4)));
        assert_eq!(with(&[("SYCLET_RANKS", " ")]), Ok(Launch::Threads(2)));
    }

    #[test]
    fn a_bad_number_of_ranks_is_named() {
        for bad in ["0", "-1", "two", "1000000"] {
            let message = with(&[("SYCLET_RANKS", bad)]).unwrap_err().to_string();
            assert!(message.contains("SYCLET_RANKS") && message.contains(bad), "{message}");
        }
    }

    #[test]
    fn a_launcher_comes_before_the_variable_but_a_one_task_step_is_none() {
        let launched = Launch::Launcher { variable: "PMI_SIZE", size: Some(3) };
        assert_eq!(with(&[("SYCLET_RANKS", "4"), ("PMI_SIZE", "3")]), Ok(launched));
        assert_eq!(with(&[("SLURM_STEP_NUM_TASKS", "1")]), Ok(Launch::Threads(2)));
        assert!(matches!(with(&[("SLURM_STEP_NUM_TASKS", "8")]), Ok(Launch::Launcher { size: Some(8), .. })));
    }
}
