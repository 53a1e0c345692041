"""Where each target starts. The tests run them all, so an input that once failed belongs here."""

SEEDS = {
    "events": [
        b'{"id":"a","vector":[1,2.5e1],"g":[1,"x"],"time":1,"ttl":"5m"}\n{"vector":[true,-0.0],"key":7,"attrs":{"a":{}}}',
        b'{"op":"query","vector":{"a":1,"17":0.5},"k":2,"radius":3,"exclude":["a"]}\n{"vector":["a",3],"vote":"g"}',
        b'{"op":"watch","id":"w","vector":"0f","k":1}\n{"vector":"f0","diversity":0.5,"group_by":"g","include":["g"]}',
        b'{"vector":[1,2],"id":1,"n":2}\n{"op":"query","like":[1],"unlike":[1],"average":"n"}\n{"op":"delete","id":1}',
        b'{"op":"watch","id":2,"vector":[0,1],"radius":9,"cooldown":1}\n{"op":"tick","time":"2024-01-31T10:00:00Z"}',
    ],
    "filters": [
        b'{"a":1,"b":{"$gte":"x","$ne":true}}',
        b'{"$or":[{"a":{"$in":[1,"x",false]}},{"$not":{"b":{"$exists":true}}}],"$and":[{"a":{"$lt":2.5,"$nin":[]}}]}',
        b'{"a":{"$gt":9007199254740992,"$lte":1e300},"b":{"$eq":0}}',
    ],
    "times": [b"250ms", b"1.5e3 h", b"1706695200.000001", b"-5", b"2024-01-31T10:00:00.5+05:30", b"20240131"],
    "entries": [
        b"id\0a\0vector\0[1,2]\0y\x001999\nop\0query\0f32\0abcdefgh\0where\0{}\nf32\0abcdefgh\0nearflow:request\0m 1",
        b'nearflow:events\x002\0nearflow:header\0\x97\xc0\xc4\x0c{"id":[1,2]}\x93\xa3|u1\x02\x02'
        b"\x81\xa2id\xa1n\xa6upsert\xa1f\x92\x01\x02\0nearflow:matrix\0abcd",
    ],
    "arrays": [b'[{"id":"a\\\\\\"],","vector":[1]},\n [1,2], 7, "a,b", {"a":[{}]}\n]\n', b"[]", b"\xef\xbb\xbf [[1]]"],
    "tables": [
        b"id,time,x0,x1,genre\na,2024-01-31,1.5,-2,war\nb,31.01.2024 9:30,3,4e1,\r\nc,5,6,7,true\n",
        b'id,vector,tags\n"a ""b""","[1, 2]","[\'x\']"\nc,"[3\n 4]",5" disk\nd,"[5,6]",{}\n',
        b"Title\n\nid;a;b\nq;1,5;2\nr;0,25;1.234,5\nTotal;1,75;3\n;;\n",
        b"op\tid\tk\tvector\nquery\t1\t2.0\t[1,2]\ndelete\t1\t\t\n",
        b"id,x,y",
        b'id,v\na,"[1, 3]""\n',
        b"the 0.1 0.2 0.3\nof 0.4 0.5 0.6\n",
        b'id,x,y,t\na,1,2,"u,v"\nb,3,4,w\n',
    ],
}
