//! What a newcomer does first.

use std::path::Path;

use crate::support::Desk;

#[test]
fn the_demo_needs_no_key_and_shows_real_failures() {
    let mut desk = Desk::local();
    desk.variables.retain(|name, _| name == "EVALFARM_HOME");
    let demo = desk.run("demo").exits(0);
    demo.says("scripted model")
        .says("Top failures")
        .says("expected")
        .says("actual")
        .says("evalfarm init")
        .says("Run 2 against run 1: regression")
        .says("late-fee/member-166")
        .says("tool get_loan");
    let run = desk.json("results show 1");
    assert_eq!((&run["agents"][0]["pass_rate"], &run["jobs"]["errored"]), (&1.0.into(), &0.into()));
    desk.run("trace 1").exits(0).says("Tool get_loan").says("FAIL");
}

#[test]
fn init_writes_a_file_that_runs_and_never_overwrites() {
    let desk = Desk::local();
    desk.run("init").exits(0).says("evalfarm run -c eval.yaml");
    desk.run("validate eval.yaml").exits(0).says("1 case, 1 job");
    desk.run("run -c eval.yaml --server-url my-server=$SIM/mcp").exits(0);
    assert_eq!(
        desk.run("schema").json(),
        serde_json::from_str::<serde_json::Value>(&desk.read("eval.schema.json")).unwrap()
    );
    desk.write("eval.yaml", "mine");
    desk.run("init").exits(2).says("exists already");
    assert_eq!(desk.read("eval.yaml"), "mine");
}

#[test]
fn every_example_is_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples");
    let desk = Desk::local();
    let validated = crate::support::Process::start(desk.command("validate").arg(examples));
    crate::support::Output::of(validated).exits(0).says("demo/eval.yaml is valid");
}

#[test]
fn the_key_comes_from_the_env_file_and_a_missing_one_is_named() {
    let mut desk = Desk::local();
    desk.variables.remove("ANTHROPIC_API_KEY");
    desk.write_fees(1, 0);
    desk.run("run -c eval.yaml").exits(3).says("paused").says("ANTHROPIC_API_KEY");
    desk.write(".env", "\u{feff}# keys\r\nANTHROPIC_API_KEY=\"from-the-file\"\r\n");
    desk.run("run -c eval.yaml").exits(0);
}

#[test]
fn mistakes_on_the_command_line_exit_2_and_say_what_to_do() {
    let desk = Desk::local();
    desk.write_fees(1, 0);
    desk.run("run").exits(2).says("evalfarm init");
    desk.run("run -c nowhere.yaml").exits(2).says("nowhere.yaml");
    desk.run("run -c eval.yaml -n 0").exits(2);
    desk.run("run -c eval.yaml -s fess").exits(2).says("fees");
    desk.run("run -c eval.yaml --min-pass-rate 90").exits(2).says("90%");
    desk.run("run -c eval.yaml --server-url library").exits(2).says("ID=URL");
    desk.run("run -c eval.yaml --junit eval.yaml/x.xml").exits(2).says("cannot write");
    desk.run("run --interactive").exits(2).says("needs a terminal");
    desk.run("watch 9").exits(2).says("no run 9");
    assert_eq!(desk.sim.stats().model_calls, 0);
    desk.run("completions bash").exits(0).says("--min-pass-rate");
}
