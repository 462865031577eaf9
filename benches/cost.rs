//! What a process takes of the machine. Memory is read from Linux's /proc.

use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::support::Project;

const TICKS_A_SECOND: f64 = 100.0;

pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: u64,
}

/// `VmRSS` is the resident memory now, and `VmHWM` its peak. `None` once the process has ended.
pub fn memory_mib(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field))?
        .split_whitespace()
        .nth(1)?;
    Some(kibibytes.parse::<u64>().ok()? / 1024)
}

/// Of a process that still runs.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let user_and_system = stat
        .rsplit_once(')')
        .unwrap()
        .1
        .split_whitespace()
        .skip(11)
        .take(2);
    user_and_system
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / TICKS_A_SECOND
}

fn cpu_seconds_of_ended_children() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Cost {
    /// Of a command that must succeed. Its CPU includes that of the stdio servers that it starts.
    pub fn of(project: &Project, arguments: &str) -> Self {
        let errors = std::fs::File::create(project.path("errors")).unwrap();
        let (start, cpu_before, mut peak_mib) =
            (Instant::now(), cpu_seconds_of_ended_children(), 0);
        let mut child = project
            .command(arguments)
            .stdout(Stdio::null())
            .stderr(errors)
            .spawn()
            .unwrap();
        while let Some(peak) = memory_mib(child.id(), "VmHWM") {
            peak_mib = peak;
            std::thread::sleep(
                (start.elapsed() / 100).clamp(Duration::from_millis(1), Duration::from_millis(10)),
            );
        }
        assert!(
            child.wait().unwrap().success(),
            "{arguments}: {}",
            project.read("errors")
        );
        let cpu_seconds = cpu_seconds_of_ended_children() - cpu_before;
        Self {
            seconds: start.elapsed().as_secs_f64(),
            cpu_seconds,
            peak_mib,
        }
    }

    pub fn per_job(&self, jobs: u64) -> String {
        let (rate, cpu_ms) = (
            jobs as f64 / self.seconds,
            1000.0 * self.cpu_seconds / jobs as f64,
        );
        format!(
            "{rate:.0} jobs a second, {cpu_ms:.2} ms of CPU a job, {} MiB at the peak",
            self.peak_mib
        )
    }
}
