//! A report as an OpenLineage event.

use serde_json::{Map, Value, json};

use crate::lineage::Dataset;
use crate::run::{InputReport, Report, RunStatus, TableReport, UndoReport};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PRODUCER: &str = concat!("urn:freshet:", env!("CARGO_PKG_VERSION"));
const SPEC: &str = "https://openlineage.io/spec";

/// Each facet's key, and the version and name of its schema.
const FACETS: [(&str, &str, &str); 13] = [
    ("processing_engine", "1-1-1", "ProcessingEngineRunFacet"),
    ("nominalTime", "1-0-1", "NominalTimeRunFacet"),
    ("parent", "1-2-0", "ParentRunFacet"),
    ("errorMessage", "1-0-1", "ErrorMessageRunFacet"),
    ("jobType", "2-0-4", "JobTypeJobFacet"),
    ("dataSource", "1-0-1", "DatasourceDatasetFacet"),
    ("schema", "1-2-0", "SchemaDatasetFacet"),
    ("columnLineage", "1-2-0", "ColumnLineageDatasetFacet"),
    ("version", "1-0-1", "DatasetVersionDatasetFacet"),
    ("storage", "1-0-1", "StorageDatasetFacet"),
    ("lifecycleStateChange", "1-0-1", "LifecycleStateChangeDatasetFacet"),
    ("inputStatistics", "1-0-0", "InputStatisticsInputDatasetFacet"),
    ("outputStatistics", "1-0-2", "OutputStatisticsOutputDatasetFacet"),
];

pub fn namespace() -> String {
    crate::variable("OPENLINEAGE_NAMESPACE").unwrap_or("freshet".to_owned())
}

/// Adds what every facet must have, and leaves out those that are null.
fn facets(mut given: Value) -> Map<String, Value> {
    let complete = |(key, version, name): (&str, _, _)| {
        let mut facet = Some(given[key].take()).filter(Value::is_object)?;
        facet["_producer"] = PRODUCER.into();
        facet["_schemaURL"] = format!("{SPEC}/facets/{version}/{name}.json#/$defs/{name}").into();
        Some((key.to_owned(), facet))
    };
    FACETS.into_iter().filter_map(complete).collect()
}

pub fn event(report: &Report) -> Value {
    let (kind, time) = match report.status {
        RunStatus::Running => ("START", report.time.started_at),
        RunStatus::Failed | RunStatus::Crashed => ("FAIL", report.time.ended_at),
        RunStatus::Stopped => ("ABORT", report.time.ended_at),
        _ => ("COMPLETE", report.time.ended_at),
    };
    let parent = report.parent.as_ref().map(|parent| {
        let job = json!({"namespace": parent.namespace.clone().unwrap_or_else(namespace), "name": parent.job});
        json!({"run": {"runId": parent.run_id}, "job": job})
    });
    let run = facets(json!({
        "processing_engine": {"name": "freshet", "version": VERSION},
        "nominalTime": {"nominalStartTime": report.ticks.map_or(report.time.started_at, |ticks| ticks.first)},
        "parent": parent,
        "errorMessage": report.error.as_ref().map(|error| json!({"message": error.cause, "programmingLanguage": "Rust"})),
    }));
    let job = facets(
        json!({"jobType": {"processingType": "BATCH", "integration": "FRESHET", "jobType": "JOB"}}),
    );
    let outputs = report.tables.iter().map(|table| output(report, table));
    json!({
        "eventType": kind,
        "eventTime": time,
        "producer": PRODUCER,
        "schemaURL": format!("{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent"),
        "run": {"runId": report.run_id, "facets": run},
        "job": {"namespace": namespace(), "name": report.job, "facets": job},
        "inputs": inputs(report),
        "outputs": Vec::from_iter(report.undone.iter().map(undone).chain(outputs)),
    })
}

/// Resources that share a dataset are summed.
fn inputs(report: &Report) -> Vec<Value> {
    let (all, mut datasets) = (Vec::from_iter(report.inputs_read()), Vec::new());
    for InputReport { dataset, .. } in &all {
        datasets.extend(Some(dataset).filter(|dataset| !datasets.contains(dataset)));
    }
    let input = |dataset: &Dataset| {
        let reads = report.resources.iter().filter(|read| {
            all.iter().any(|input| input.dataset == *dataset && input.resource == read.name)
        });
        let counts = reads.map(|read| {
            [
                read.rows + read.left_out.skipped_by_cursor + read.left_out.filtered,
                read.bytes,
                read.file_count as u64,
            ]
        });
        let sums = counts.reduce(|a, b| std::array::from_fn(|at| a[at] + b[at]));
        let mut paths = Vec::from_iter(
            report
                .tables
                .iter()
                .filter(|table| report.inputs_of(table).any(|input| input == dataset))
                .flat_map(|table| &table.columns)
                .flat_map(|column| &column.sources),
        );
        paths.sort();
        paths.dedup();
        let fields = (!paths.is_empty()).then(
            || json!({"fields": Vec::from_iter(paths.iter().map(|path| json!({"name": path})))}),
        );
        json!({
            "namespace": dataset.namespace,
            "name": dataset.name,
            "facets": facets(json!({"dataSource": {"name": dataset.namespace}, "schema": fields})),
            "inputFacets": facets(json!({"inputStatistics": sums.map(|[rows, size, files]| json!({"rowCount": rows, "size": size, "fileCount": files}))})),
        })
    };
    datasets.into_iter().map(input).collect()
}

fn undone(table: &UndoReport) -> Value {
    let Dataset { namespace, name } = Dataset::at(&table.url);
    let facets = facets(json!({"version": {"datasetVersion": table.version.to_string()}}));
    json!({"namespace": namespace, "name": name, "facets": facets})
}

fn output(report: &Report, table: &TableReport) -> Value {
    let Dataset { namespace, name } = Dataset::at(&table.url);
    let fields = (1..).zip(&table.columns).map(|(place, column)| json!({"name": column.name, "type": column.data_type, "ordinal_position": place}));
    let mut origins = Map::new();
    for column in table.columns.iter().filter(|column| !column.sources.is_empty()) {
        let origin = |input: &Dataset, path| json!({"namespace": input.namespace, "name": input.name, "field": path, "transformations": [{"type": "DIRECT", "subtype": "IDENTITY"}]});
        let fields = report
            .inputs_of(table)
            .flat_map(|input| column.sources.iter().map(move |path| origin(input, path)));
        origins.insert(column.name.clone(), json!({"inputFields": Vec::from_iter(fields)}));
    }
    let storage = (report.destination_type == "delta")
        .then(|| json!({"storageLayer": "delta", "fileFormat": "parquet"}));
    let change = match table {
        TableReport { added_columns, columns, .. } if added_columns.len() == columns.len() => {
            Some("CREATE")
        }
        _ if table.overwritten => Some("OVERWRITE"),
        _ => (!table.added_columns.is_empty()).then_some("ALTER"),
    };
    json!({
        "facets": facets(json!({
            "dataSource": {"name": namespace},
            "schema": {"fields": Vec::from_iter(fields)},
            "columnLineage": {"fields": origins},
            "version": {"datasetVersion": table.version.to_string()},
            "storage": storage,
            "lifecycleStateChange": change.map(|change| json!({"lifecycleStateChange": change})),
        })),
        "outputFacets": facets(json!({"outputStatistics": {"rowCount": table.rows, "size": table.bytes}})),
        "namespace": namespace,
        "name": name,
    })
}
