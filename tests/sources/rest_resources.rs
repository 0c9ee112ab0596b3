//! Children, cursors and the other keys of an endpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::support::api::{Api, rows};
use crate::support::eventually;

#[test]
fn children_are_fetched_side_by_side_and_kept_in_order() {
    let is_last_asked = AtomicBool::new(false);
    let api = Api::start(move |asked| match asked.uri.path().split('/').collect::<Vec<_>>()[2..] {
        ["rows"] => Json(
            json!([{"id": 1, "slug": "a/b?c"}, {"id": 2, "slug": "gone"}, {"id": 3, "slug": "é"}]),
        )
        .into_response(),
        ["rows", "gone", _] => StatusCode::NOT_FOUND.into_response(),
        ["rows", slug, "notes"] => {
            // The first child gets its answer after the last.
            if slug == "a%2Fb%3Fc" {
                eventually("the last child is asked for", || is_last_asked.load(Relaxed));
                std::thread::sleep(Duration::from_millis(50));
            } else {
                is_last_asked.store(true, Relaxed);
            }
            Json(json!([{"id": asked.number_at("of"), "same": 0}])).into_response()
        }
        ["notes", id] => {
            Json(json!({"id": id.parse::<i64>().unwrap(), "items": [1], "next_review": "soon"}))
                .into_response()
        }
        _ => unreachable!(),
    });
    let notes = "path = 'rows/{slug}/notes', response_actions = [{ status_code = 404, action = 'ignore' }], \
        params = { of = '{resources.rows.id}', slug = { type = 'resolve', resource = 'rows', field = 'slug' } }";
    let project = api.project("", &format!(
        "selected = false\n[resources.notes]\nendpoint = {{ {notes} }}\ninclude_from_parent = ['slug']\nwrite_disposition = 'merge'\nprimary_key = 'same'\n\
         [resources.details]\nendpoint = 'notes/{{resources.notes.id}}'"
    ));
    project.run().succeeds().prints("ignored 1 response");
    assert_eq!(project.table("notes").values(), json!([{"id": 3, "same": 0, "_rows_slug": "é"}]));
    assert_eq!((project.ids("details"), project.ids("rows")), (vec![1, 3], vec![]));
}

#[test]
fn the_cursor_goes_back_as_the_api_spelled_it_and_known_parents_get_no_request() {
    let count = Arc::new(AtomicI64::new(2));
    let served = count.clone();
    let api = Api::json(move |asked| match asked.param("of") {
        Some(id) => rows([id.parse().unwrap()]),
        None => (1..=served.load(Relaxed))
            .map(|id| json!({"id": id, "seenAt": format!("2026-01-0{id} 10:00:00.000+02:00")}))
            .collect(),
    });
    let child = "[resources.children]\nendpoint = { params = { of = '{resources.rows.id}' } }";
    let project = api.project("", &format!("endpoint = {{ params = {{ q = 'at ge {{incremental.start_value}}' }}, incremental = {{ cursor_path = 'seenAt', start_param = 'since', initial_value = 2026-01-01T00:00:00Z }} }}\n{child}"));
    project.run().succeeds();
    project.run().succeeds().prints("Nothing new");
    count.store(3, Relaxed);
    project.remove("state");
    project.run().succeeds();
    assert_eq!((project.ids("rows"), project.ids("children")), (vec![1, 2, 3], vec![1, 2, 3]));
    let (requests, at) = (api.requests(), "2026-01-02 10:00:00.000+02:00");
    assert_eq!(
        (requests.len(), &*requests[0].param("since").unwrap()),
        (6, "2026-01-01T00:00:00Z")
    );
    assert_eq!(
        (requests[4].param("since").unwrap(), requests[4].param("q").unwrap()),
        (at.to_owned(), format!("at ge {at}"))
    );
    project
        .freshet("run job --full-refresh children")
        .fails(1, &["a full refresh must include `rows`"]);
    project.freshet("run job --full-refresh rows").fails(1, &["must include `children`"]);
    project.freshet("run job --full-refresh").succeeds();
    assert_eq!(project.ids("children"), [1, 2, 3]);
}

#[test]
fn a_backfill_sends_both_bounds_and_loads_once() {
    let api = Api::json(
        |_| json!([{"id": 1, "at": "2026-01-05T00:00:00Z"}, {"id": 2, "at": "2026-02-05T00:00:00Z"}]),
    );
    let project = api.project("", "incremental = { cursor_path = 'at', initial_value = 2026-01-01T00:00:00Z, end_value = 2026-02-01T00:00:00Z, value_format = '%s' }\n\
        endpoint = { method = 'POST', json = { query = '{ rows { id }}', from = '{incremental.start_value}', to = ['{incremental.end_value}'] } }");
    project.run().succeeds();
    project.run().succeeds().prints("loaded already");
    assert_eq!((project.ids("rows"), api.requests()[0].method.as_str()), (vec![1], "POST"));
    assert_eq!(
        api.requests()[0].json(),
        json!({"query": "{ rows { id }}", "from": 1767225600, "to": [1769904000]})
    );
}

#[test]
fn ordered_rows_stop_paging_at_the_cursor() {
    let api = Api::json(|asked| rows([100 - asked.number_at("page").unwrap()]));
    let project = api.project(
        "paginator = 'page_number'",
        "incremental = { cursor_path = 'id', initial_value = 98, row_order = 'desc' }",
    );
    project.run().succeeds();
    assert_eq!(project.ids("rows"), [98, 99, 100]);
}

#[test]
fn defaults_are_inherited_key_by_key_and_numbers_keep_their_digits() {
    let api = Api::start(|_| "{\"x\": {\"y\": [{\"n\": 12345678901234567890.10}, 7]}}");
    let project = api.project("", "endpoint = { params = { b = [2, 3] } }\ncolumns.n = { data_type = 'decimal(30,2)' }\n\
        [resources.other]\nendpoint = 'elsewhere'\n[resource_defaults.endpoint]\nparams = { a = true, b = 1 }\ndata_selector = 'x.y[*]'");
    project.run().succeeds();
    assert_eq!(
        Vec::from_iter(api.requests().iter().map(|asked| asked.uri.to_string())),
        ["/v1/elsewhere?a=true&b=1", "/v1/rows?a=true&b=2&b=3"]
    );
    assert!(project.table("rows").values().to_string().contains("12345678901234567890.1"));
}

#[test]
fn no_records_do_not_empty_a_table_unless_the_job_allows_it() {
    let api = Api::json(|asked| {
        if asked.number == 0 { json!({"users": rows([1])}) } else { json!({"users": null}) }
    });
    let project = api.project("", "write_disposition = 'replace'");
    project.run().succeeds();
    project.run().fails(1, &["allow_empty"]);
    assert_eq!(project.ids("rows"), [1]);
}

#[test]
fn a_wrong_endpoint_is_refused_before_any_request() {
    let api = Api::json(|_| rows([]));
    let cases = [
        ("endpoint = 'a/{resources.nobody.id}'", "`nobody` is not a resource"),
        ("endpoint = 'a/{resources.rows.id}'", "ancestor"),
        ("endpoint = 'a/{id}'", "no such param"),
        ("endpoint = { params = { a = '{incremental.start_value}' } }", "needs `incremental`"),
        (
            "endpoint = { paginator = { type = 'offset', limit = 1, ofset = 2 } }",
            "did you mean `offset`",
        ),
        ("endpoint = { data_selector = '$..id' }", "not a path"),
        ("include_from_parent = 'id'", "needs a parent"),
        ("table = 'x'", "`table` is for"),
    ];
    for (keys, words) in cases {
        api.project("", keys).run().fails(2, &[words]);
    }
    assert!(api.requests().is_empty());
}

#[test]
fn a_parent_may_give_a_link_a_path_or_a_null() {
    let api = Api::start(|asked| {
        match (asked.uri.path(), asked.uri.query()) {
        ("/v1/rows", _) => Json(json!([{"name": "a/b c", "url": format!("http://{}/list", asked.header("host"))}, {"name": null, "url": null}])).into_response(),
        ("/list", None) => ([("link", "</list?2>; rel=next")], Json(rows([1]))).into_response(),
        ("/list", _) => Json(rows([2])).into_response(),
        ("/v1/repos/a/b%20c/me", _) => Json(json!({"id": 3, "roles": ["admin"]})).into_response(),
        _ => unreachable!(),
    }
    });
    let project = api.project("", "[resources.linked]\nendpoint = '{resources.rows.url}'\n[resources.named]\nendpoint = 'repos/{resources.rows.name:path}/me'");
    project.run().succeeds().prints("no request for 1 parent record");
    assert_eq!((project.ids("linked"), project.ids("named")), (vec![1, 2], vec![3]));
}

#[test]
fn an_ignored_page_does_not_shorten_a_snapshot() {
    let api = Api::start(|asked| match asked.number {
        0 => Json(json!({"data": rows([1]), "next": "/2"})).into_response(),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let keys = "write_disposition = 'replace'\nendpoint.response_actions = [{ status_code = 404, action = 'ignore' }]";
    api.project("", keys).run().fails(1, &["would pass for the whole"]);
}
