BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('2');
CREATE TABLE appearance_blocks (
	run INTEGER NOT NULL,
	block BIGINT NOT NULL,
	space TEXT NOT NULL,
	model TEXT NOT NULL,
	size INTEGER,
	first_ms BIGINT,
	last_ms BIGINT,
	packed BLOB,
	PRIMARY KEY (run, block, space)
);
INSERT INTO "appearance_blocks" VALUES(1,0,'test','',2,1767268804000,1767268806000,X'9392A3646F67A6706572736F6EC42C0100000000000000A0E56D799B010000E261CE3B0100020000000000000070ED6D799B0100000402013C0000C4065F7F00007F00');
CREATE TABLE appearances (
	run INTEGER NOT NULL,
	track BIGINT NOT NULL,
	time_ms BIGINT NOT NULL,
	number BIGINT NOT NULL,
	label TEXT NOT NULL,
	space TEXT NOT NULL,
	quality DOUBLE NOT NULL,
	frames JSON NOT NULL,
	vector BLOB NOT NULL,
	picture BLOB,
	PRIMARY KEY (run, track)
);
INSERT INTO "appearances" VALUES(1,1,1767268804000,1767268800000002,'person','test',1.0,'[0]',X'CD38663A0000',X'30');
INSERT INTO "appearances" VALUES(1,2,1767268806000,1767268800000002,'dog','test',1.0,'[0]',X'0000003C0000',X'30');
CREATE TABLE counts (
	seconds INTEGER NOT NULL,
	run INTEGER NOT NULL,
	start_ms BIGINT NOT NULL,
	shape INTEGER NOT NULL,
	label TEXT NOT NULL,
	inward INTEGER NOT NULL,
	outward INTEGER NOT NULL,
	PRIMARY KEY (seconds, run, start_ms, shape, label)
)
 WITHOUT ROWID

;
INSERT INTO "counts" VALUES(900,1,1767268800000,1,'person',1,0);
INSERT INTO "counts" VALUES(3600,1,1767268800000,1,'person',1,0);
CREATE TABLE days (
	day INTEGER NOT NULL,
	PRIMARY KEY (day)
);
CREATE TABLE events (
	run INTEGER NOT NULL,
	time_ms BIGINT NOT NULL,
	number BIGINT NOT NULL,
	type TEXT NOT NULL,
	frame BIGINT NOT NULL,
	track BIGINT,
	label TEXT,
	shape INTEGER,
	direction TEXT,
	seconds DOUBLE,
	speed DOUBLE,
	box BLOB,
	details JSON,
	attributes JSON,
	PRIMARY KEY (run, time_ms, number)
)
 WITHOUT ROWID

;
INSERT INTO "events" VALUES(1,1767268805000,1767268800000001,'line_crossed',0,1,'person',1,'in',NULL,NULL,NULL,NULL,'{"helmet": {"value": "yes", "score": 0.9}}');
CREATE TABLE layouts (
	id BIGINT NOT NULL,
	shape INTEGER NOT NULL,
	PRIMARY KEY (id, shape)
);
INSERT INTO "layouts" VALUES(8841707399253,1);
CREATE TABLE runs (
	id INTEGER NOT NULL,
	camera TEXT NOT NULL,
	name TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	origin_ms BIGINT,
	dated BOOLEAN NOT NULL,
	footage TEXT NOT NULL,
	width INTEGER,
	height INTEGER,
	first_number BIGINT,
	imported_number BIGINT,
	tracks_from_ms BIGINT NOT NULL,
	events_from_ms BIGINT NOT NULL,
	counts_from_ms BIGINT NOT NULL,
	attributes JSON,
	last_number BIGINT,
	appearances_from_ms BIGINT,
	PRIMARY KEY (id),
	UNIQUE (camera, name)
);
INSERT INTO "runs" VALUES(1,'door','heg02tzpc0',1,NULL,1,'',NULL,NULL,1767268800000001,NULL,0,0,0,'["helmet"]',NULL,NULL);
CREATE TABLE shapes (
	id INTEGER NOT NULL,
	camera TEXT NOT NULL,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	revision INTEGER NOT NULL,
	points JSON,
	classes JSON,
	PRIMARY KEY (id),
	UNIQUE (camera, kind, name, revision)
);
INSERT INTO "shapes" VALUES(1,'door','line','gate',1853488709,'[[0.5, 0], [0.5, 1]]','[]');
CREATE TABLE tracks (
	run INTEGER NOT NULL,
	time_ms BIGINT NOT NULL,
	number BIGINT NOT NULL,
	track BIGINT NOT NULL,
	label TEXT NOT NULL,
	speed DOUBLE,
	on_ground BOOLEAN NOT NULL,
	first_seen_before_ms BIGINT,
	last_seen_before_ms BIGINT,
	path BLOB,
	attributes JSON,
	PRIMARY KEY (run, time_ms, number)
)
 WITHOUT ROWID

;
INSERT INTO "tracks" VALUES(1,1767268809000,1767268800000002,1,'person',NULL,0,NULL,NULL,NULL,'{"helmet": {"value": "yes", "score": 0.9}}');
CREATE TABLE watched (
	run INTEGER NOT NULL,
	layout BIGINT NOT NULL,
	start_ms BIGINT NOT NULL,
	end_ms BIGINT NOT NULL,
	PRIMARY KEY (run, end_ms, layout)
)
 WITHOUT ROWID

;
INSERT INTO "watched" VALUES(1,8841707399253,1767268800000,1767268810000);
CREATE INDEX appearances_by_time ON appearances (run, time_ms);
COMMIT;
