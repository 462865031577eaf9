//! What a newcomer does first.

use std::path::Path;

use crate::support::Project;

#[test]
fn the_demo_needs_no_key_and_shows_real_failures() {
    let mut project = Project::local();
    project.variables.retain(|name, _| name == "EVALFARM_HOME");
    let demo = project.run("demo").exits(0);
    demo.says("scripted model")
        .says("Top failures")
        .says("expected")
        .says("actual")
        .says("evalfarm init")
        .says("Run 2 against run 1: regression")
        .says("late-fee/member-166")
        .says("tool get_loan");
    let run = project.json("results show 1");
    assert_eq!(
        (&run["agents"][0]["pass_rate"], &run["jobs"]["errored"]),
        (&1.0.into(), &0.into())
    );
    project
        .run("trace 1")
        .exits(0)
        .says("Tool get_loan")
        .says("FAIL");
}

#[test]
fn init_writes_a_file_that_runs_and_never_overwrites() {
    let project = Project::local();
    project
        .run("init")
        .exits(0)
        .says("evalfarm run -c eval.yaml");
    project
        .run("validate eval.yaml")
        .exits(0)
        .says("1 case, 1 job");
    project
        .run("run -c eval.yaml --server-url my-server=$SIM/mcp")
        .exits(0);
    assert_eq!(
        project.run("schema").json(),
        serde_json::from_str::<serde_json::Value>(&project.read("eval.schema.json")).unwrap()
    );
    project.write("eval.yaml", "mine");
    project.run("init").exits(2).says("exists already");
    assert_eq!(project.read("eval.yaml"), "mine");
}

#[test]
fn every_example_is_valid() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples");
    let project = Project::local();
    let validated = crate::support::Process::start(project.command("validate").arg(examples));
    crate::support::Output::of(validated)
        .exits(0)
        .says("demo/eval.yaml is valid");
}

#[test]
fn the_key_comes_from_the_env_file_and_a_missing_one_is_named() {
    let mut project = Project::local();
    project.variables.remove("ANTHROPIC_API_KEY");
    project.write_fees(1, 0);
    project
        .run("run -c eval.yaml")
        .exits(3)
        .says("paused")
        .says("ANTHROPIC_API_KEY");
    project.write(
        ".env",
        "\u{feff}# keys\r\nANTHROPIC_API_KEY=\"from-the-file\"\r\n",
    );
    project.run("run -c eval.yaml").exits(0);
}

#[test]
fn mistakes_on_the_command_line_exit_2_and_say_what_to_do() {
    let project = Project::local();
    project.write_fees(1, 0);
    project.run("run").exits(2).says("evalfarm init");
    project
        .run("run -c nowhere.yaml")
        .exits(2)
        .says("nowhere.yaml");
    project.run("run -c eval.yaml -n 0").exits(2);
    project
        .run("run -c eval.yaml -s fess")
        .exits(2)
        .says("fees");
    project
        .run("run -c eval.yaml --min-pass-rate 90")
        .exits(2)
        .says("90%");
    project
        .run("run -c eval.yaml --server-url library")
        .exits(2)
        .says("ID=URL");
    project
        .run("run -c eval.yaml --junit eval.yaml/x.xml")
        .exits(2)
        .says("cannot write");
    project
        .run("run --interactive")
        .exits(2)
        .says("needs a terminal");
    project.run("watch 9").exits(2).says("no run 9");
    assert_eq!(project.sim.stats().model_calls, 0);
    project
        .run("completions bash")
        .exits(0)
        .says("--min-pass-rate");
}
