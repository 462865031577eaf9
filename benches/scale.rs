//! The engine's own cost, against a model and a server that answer at once.

use crate::support::{Desk, Farm, Process, Setup, until};
use crate::timed;

fn resident_mib(process: &Process) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
    Some(
        status.lines().find_map(|line| line.strip_prefix("VmRSS"))?.split_whitespace().nth(1)?.parse::<u64>().ok()?
            / 1024,
    )
}

fn two_workers() -> Farm {
    let mut farm = Farm::with(Setup { lease: "", ..Setup::default() });
    (0..2).for_each(|_| farm.add_worker(&["--concurrency 64"]));
    farm
}

pub fn start() {
    let desk = Desk::local();
    desk.write_fees(1, 0);
    let mut seconds: Vec<_> = (0..21).map(|_| timed(&desk, "", 0).1).collect();
    seconds.sort_by(f64::total_cmp);
    println!("  one job, from command to exit: {:.0} ms (median of 21)", 1000.0 * seconds[10]);
}

pub fn overhead() {
    const JOBS: u64 = 20_000;
    let (laptop, farm) = (Desk::local(), two_workers());
    let [local, on_farm] = [(&laptop, "--concurrency 64"), (&farm.desk, "")].map(|(desk, arguments)| {
        desk.write_fees(JOBS, 0);
        JOBS as f64 / timed(desk, arguments, 0).1
    });
    println!("  local: {local:.0} jobs a second; farm: {on_farm:.0}, which is {:.2} of that", on_farm / local);
}

pub fn million() {
    const JOBS: u64 = 1_000_000;
    let farm = two_workers();
    farm.desk.write_fees(JOBS, 0);
    println!("  accepted in {:.1} s", timed(&farm.desk, "--detach", 0).1);
    for tenth in 1..=10 {
        let start = std::time::Instant::now();
        for hundredth in 10 * tenth - 9..=10 * tenth {
            until("another hundredth is answered", || farm.desk.sim.stats().answers >= JOBS * hundredth / 100);
        }
        let [coordinator, worker] =
            [&farm.coordinators[0], &farm.workers[0]].map(|process| resident_mib(process).unwrap());
        let rate = (JOBS / 10) as f64 / start.elapsed().as_secs_f64();
        println!("  tenth {tenth}: {rate:.0} jobs a second; coordinator {coordinator} MiB, a worker {worker} MiB");
    }
    farm.desk.run("watch 1").exits(0);
}
