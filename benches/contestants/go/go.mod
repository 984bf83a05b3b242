module sapwood/bench

go 1.26
