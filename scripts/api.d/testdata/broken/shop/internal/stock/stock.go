package stock

type Item struct {
	Name string
}

type Rack struct{ Items []*Item }
