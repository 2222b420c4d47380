PRAGMA application_id = 1097290862;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE replies (key BLOB PRIMARY KEY, reply TEXT NOT NULL);
INSERT INTO "replies" VALUES(X'E0927BDF8757C029CA8370D371EAC7554918B3386625B7338C2F6DFC545A68B0','{"calls": [["answer", "{\"text\": \"stored\"}", "call_1"]], "text": "", "finish": "tool_calls", "replay": {}}');
COMMIT;
