package dubbo

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	metadataMethod  = "/org.apache.dubbo.metadata.MetadataServiceV2/GetMetadataInfo"
	metadataVersion = "2.0.0"
)

// fetchMetadata requests the metadata of a revision of app from the instance at address.
func fetchMetadata(ctx context.Context, address, app, revision string) (*metadataDocument, error) {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx = metadata.AppendToOutgoingContext(ctx, "tri-service-group", app, "tri-service-version", metadataVersion)

	// Generated types would conflict with dubbo-go's in a program that links both. The request has the
	// wire format of a StringValue, and Empty keeps the reply as unknown fields.
	var reply emptypb.Empty
	if err := conn.Invoke(ctx, metadataMethod, wrapperspb.String(revision), &reply); err != nil {
		return nil, err
	}
	doc, err := decodeMetadataReply(reply.ProtoReflect().GetUnknown())
	if err == nil && (doc.Revision != revision || len(doc.Services) == 0) {
		return nil, fmt.Errorf("%s does not know revision %q", address, revision)
	}
	return doc, err
}

func decodeMetadataReply(message []byte) (*metadataDocument, error) {
	var r wireReader
	doc := &metadataDocument{Services: map[string]export{}}
	for number, field := range r.iterateFields(message) {
		switch number {
		case 1:
			doc.App = string(field)
		case 2:
			doc.Revision = string(field)
		case 3:
			key, value := r.decodeMapEntry(field)
			doc.Services[key] = r.decodeExport(value)
		}
	}
	if r.isMalformed {
		return nil, errors.New("the metadata reply is not valid protobuf")
	}
	return doc, nil
}

type wireReader struct{ isMalformed bool }

// iterateFields yields the content of each length-delimited field and the bytes of each varint.
func (r *wireReader) iterateFields(message []byte) iter.Seq2[protowire.Number, []byte] {
	return func(yield func(protowire.Number, []byte) bool) {
		for len(message) > 0 {
			number, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				r.isMalformed = true
				return
			}
			_, _, tagSize := protowire.ConsumeTag(message)
			field := message[tagSize:size]
			if kind == protowire.BytesType {
				field, _ = protowire.ConsumeBytes(field)
			}
			if !yield(number, field) {
				return
			}
			message = message[size:]
		}
	}
}

func (r *wireReader) decodeMapEntry(message []byte) (key string, value []byte) {
	for number, field := range r.iterateFields(message) {
		switch number {
		case 1:
			key = string(field)
		case 2:
			value = field
		}
	}
	return key, value
}

func (r *wireReader) decodeExport(message []byte) export {
	e := export{Params: map[string]string{}}
	texts := map[protowire.Number]*string{1: &e.Name, 2: &e.Group, 3: &e.Version, 4: &e.Protocol, 6: &e.Path}
	for number, field := range r.iterateFields(message) {
		switch {
		case texts[number] != nil:
			*texts[number] = string(field)
		case number == 5:
			port, _ := protowire.ConsumeVarint(field)
			e.Port = int(int32(port))
		case number == 7:
			key, value := r.decodeMapEntry(field)
			e.Params[key] = string(value)
		}
	}
	return e
}
