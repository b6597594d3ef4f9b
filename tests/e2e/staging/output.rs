//! What the commands print for a large schema.

use super::sqlite_with;

#[test]
fn long_lists_are_shortened_unless_verbose() {
    let table = |number| format!("CREATE TABLE t{number} (email text); INSERT INTO t{number} VALUES ('a@mail.test');");
    let folder = sqlite_with(&(0..120).map(table).collect::<String>());
    folder.write("flow.yaml", "source: in.db\ntarget: out.db\nmask: {'*.email': email}");
    let plan = folder.veilflow(&["plan", "flow.yaml"]).exits(0).stdout;
    assert!(plan.starts_with("Ready to copy 120 tables") && plan.lines().count() < 40, "{plan}");
    assert_eq!(folder.veilflow(&["plan", "flow.yaml", "--verbose"]).stdout.matches(".email").count(), 120);
    assert!(folder.veilflow(&["run", "flow.yaml"]).exits(0).stdout.starts_with("Copied 120 rows"));
    for flow in ["source: in.db\ntarget: out.db", "source: in.db\ntarget: new.db\nmask: {}"] {
        let refusal = folder.run(flow).exits(2).says("100 more").stderr;
        assert!(refusal.lines().count() < 70, "{refusal}");
        assert_eq!(folder.veilflow(&["run", "flow.yaml", "--verbose"]).stderr.matches("error:").count(), 120);
    }
}
