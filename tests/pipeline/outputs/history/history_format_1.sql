BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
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
	PRIMARY KEY (run, time_ms, number)
)
 WITHOUT ROWID

;
INSERT INTO "events" VALUES(1,1767268800000,1767268800000001,'camera_online',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "events" VALUES(1,1767268802000,1767268800000002,'line_crossed',0,1,'person',1,'in',NULL,1.5,X'0A0014001E003C00','{"position": [1.0, 2.0]}');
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
	PRIMARY KEY (id),
	UNIQUE (camera, name)
);
INSERT INTO "runs" VALUES(1,'door','heg02tzpc0',1,NULL,1,'',1920,1080,1767268800000001,NULL,0,0,0);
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
	PRIMARY KEY (run, time_ms, number)
)
 WITHOUT ROWID

;
INSERT INTO "tracks" VALUES(1,1767268809000,1767268800000003,1,'person',NULL,0,8000,3000,X'00009980FFFF3380');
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
COMMIT;
